// One loop serves any number of rows: it unpacks a slice of a panel, and passes every row of the
// band over it. One row is then bound by memory, and many share the unpacking.

#include "backends/cpu/simd/quantised_loops.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/simd/amx.h"
#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/quantised_layout.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/quantised_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/weight_slices-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {
namespace {

/// Panels that are read side by side share it.
constexpr std::int64_t prefetch_distance = 4096;

template <std::int64_t Bytes>
HWY_INLINE void prefetch(const std::byte* weights) {
  WARPLOOM_UNROLL
  for (std::int64_t byte = 0; byte < Bytes; byte += cache_line) {
    __builtin_prefetch(weights + byte);
  }
}

/// The results of a band by its panels.
class BandSums {
 public:
  HWY_INLINE explicit BandSums(const QuantisedProduct& product) : product_(product) {
    std::fill_n(sums_, product.panels * product.rows * cols, 0.0F);
  }

  HWY_INLINE float* begin() { return sums_; }
  HWY_INLINE float* end() { return sums_ + product_.rows * cols; }

  HWY_INLINE void write() const {
    const float* sums = sums_;
    for (std::int64_t p = 0; p < product_.panels; ++p) {
      float* out = product_.out + p * product_.out_panel_stride;
      for (std::int64_t row = 0; row < product_.rows; ++row, sums += cols) {
        std::memcpy(out + row * product_.out_stride, sums, cols * sizeof(float));
      }
    }
  }

 private:
  const QuantisedProduct& product_;
  HWY_ALIGN float sums_[most_band_rows * cols];
};

// ---- The ways to pass the rows of a band over a slice ----

/// With no loop, the compiler uses each weight as it is unpacked, and stores none.
template <typename Slice>
struct OneRow {
  HWY_INLINE void pass(const Slice& slice, const Slice::Row* row, std::int64_t /*count*/,
                       float* sums) const {
    slice.add_product(*row, sums);
  }

  HWY_INLINE void finish() const {}
};

template <typename Slice>
struct EachRow {
  HWY_INLINE void pass(const Slice& slice, const Slice::Row* row, std::int64_t count,
                       float* sums) const {
    for (const auto* end = row + count; row != end; sums += cols) slice.add_product(*row++, sums);
  }

  HWY_INLINE void finish() const {}
};

#if HWY_TARGET == HWY_AVX3
/// Whole strips with AMX, and any rows past them one by one. A strip's dots are scaled while those
/// of the next are made, even if that is in the next slice.
template <typename Slice>
class Strips {
 public:
  using Row = Slice::Row;
  static_assert(Slice::groups == 1 && cols == amx::panel_cols);

  HWY_INLINE void pass(const Slice& slice, const Row* row, std::int64_t count, float* sums) {
    slice.store_codes(weights_);
    const std::int64_t whole = count / amx::strip_rows * amx::strip_rows;
    EachRow<Slice>().pass(slice, row + whole, count - whole, sums + whole * cols);
    tiles_.load(weights_);
    for (const Row* end = row + whole; row != end; row += amx::strip_rows) {
      if (started_.rows != nullptr) tiles_.store(dots_);
      tiles_.multiply(row->codes.data(), sizeof(Row));
      if (started_.rows != nullptr) add_dots();
      started_ = {slice.factors(0), row, sums};
      sums += amx::strip_rows * cols;
    }
  }

  HWY_INLINE void finish() {
    tiles_.store(dots_);
    add_dots();
  }

 private:
  struct Strip {
    Slice::Factors factors;
    const Row* rows = nullptr;
    float* sums = nullptr;
  };

  HWY_INLINE void add_dots() const {
    const Strip strip = started_;  // Copies are known not to change with the stores.
    WARPLOOM_UNROLL
    for (int r = 0; r < amx::strip_rows; ++r) {
      const Row row = strip.rows[r];
      WARPLOOM_UNROLL
      for (int v = 0; v < vectors; ++v) {
        float* const sum = strip.sums + r * cols + v * lanes;
        const Words dot =
            hn::Add(hn::Load(ints, dots_[r] + v * lanes), hn::Set(ints, row.starts[0]));
        store(floats, strip.factors.plus_dot(load(floats, sum), dot, v, row, 0), sum);
      }
    }
  }

  HWY_ALIGN amx::Weights weights_;
  HWY_ALIGN amx::Dots dots_;
  Strip started_;
  amx::Tiles tiles_;
};
#elif HWY_TARGET == HWY_NEON
/// Two rows at a time with i8mm, whose instruction takes two quads of two columns.
template <typename Slice>
class RowPairs {
 public:
  using Row = Slice::Row;

  HWY_INLINE void pass(const Slice& slice, const Row* row, std::int64_t count, float* sums) const {
    Columns columns[slice_quads / 2];
    WARPLOOM_UNROLL
    for (int i = 0; i < slice_quads / 2 * vectors; ++i) {
      const int step = i / vectors, v = i % vectors;
      const Words first = slice.codes(2 * step, v), second = slice.codes(2 * step + 1, v);
      columns[step][2 * v] = hn::InterleaveLower(ints, first, second);
      columns[step][2 * v + 1] = hn::InterleaveUpper(ints, first, second);
    }
    for (; count >= 2; count -= 2, row += 2, sums += 2 * cols) {
      WARPLOOM_UNROLL
      for (int g = 0; g < Slice::groups; ++g) add_group(slice, columns, row, g, sums);
    }
    if (count == 1) slice.add_product(*row, sums);
  }

  HWY_INLINE void finish() const {}

 private:
  using Columns = Words[2 * vectors];
  static constexpr int group_steps = slice_quads / 2 / Slice::groups;

  static HWY_INLINE void add_group(const Slice& slice, const Columns* columns, const Row* rows,
                                   int g, float* sums) {
    const Words starts =
        hn::OddEven(hn::Set(ints, rows[1].starts[g]), hn::Set(ints, rows[0].starts[g]));
    Columns dots;
    WARPLOOM_UNROLL
    for (int step = g * group_steps; step < (g + 1) * group_steps; ++step) {
      const Words activations(vreinterpretq_s32_s8(
          vcombine_s8(vld1_s8(&rows[0].codes[8 * step]), vld1_s8(&rows[1].codes[8 * step]))));
      WARPLOOM_UNROLL
      for (int i = 0; i < 2 * vectors; ++i)
        dots[i] = mixed_matrix_product(step % group_steps == 0 ? starts : dots[i], columns[step][i],
                                       activations);
    }
    WARPLOOM_UNROLL
    for (int i = 0; i < 2 * vectors; ++i) {
      const int r = i / vectors, v = i % vectors;
      const Words dot = r == 0 ? hn::ConcatEven(ints, dots[2 * v + 1], dots[2 * v])
                               : hn::ConcatOdd(ints, dots[2 * v + 1], dots[2 * v]);
      float* const sum = sums + r * cols + v * lanes;
      store(floats, slice.factors(g).plus_dot(load(floats, sum), dot, v, rows[r], g), sum);
    }
  }
};
#endif

// ---- Products of bytes ----

/// Passes `count` rows over the slices of one block of a panel.
template <typename F, template <int, int> typename Dot, typename Rows>
HWY_INLINE void pass_block(const std::byte* weights, std::int64_t ahead, const Levels<F>& levels,
                           Rows& rows, const SliceFor<F, Dot>* row, std::int64_t count,
                           float* sums) {
  using Block = PanelBlock<F>;
  using Slice = WeightSlice<F, Dot>;
  prefetch<Block::codes_at * cols>(weights + ahead);
  Vec scales[Block::groups][vectors], centres[Block::groups][vectors];
  WARPLOOM_UNROLL
  for (int i = 0; i < Block::groups * vectors; ++i) {
    const int group = i / vectors, v = i % vectors;
    scales[group][v] = unpack_scale<F>(weights, v, group);
    if constexpr (F::has_minimum) {
      centres[group][v] =
          hn::MulSub(scales[group][v], splat(middle_code<F>), unpack_minimum<F>(weights, v, group));
    }
  }
  weights += Block::codes_at * cols;
  for (int s = 0; s < Block::slices; ++s, weights += Block::slice_bytes * cols, row += count) {
    prefetch<Block::slice_bytes * cols>(weights + ahead);
    const Slice slice(weights, &scales[s * Slice::groups], &centres[s * Slice::groups], levels);
    rows.pass(slice, row, count, sums);
  }
}

template <typename F, template <int, int> typename Dot, template <typename> typename Rows>
void multiply_band(const QuantisedProduct& product) {
  using Block = PanelBlock<F>;
  const Levels<F> levels(product.levels);
  BandSums sums(product);
  Rows<WeightSlice<F, Dot>> rows;
  const std::int64_t count = product.rows, panels = product.panels, stride = product.panel_stride;
  const std::int64_t ahead = prefetch_distance / panels;
  const auto* row = reinterpret_cast<const SliceFor<F, Dot>*>(product.band);
  const std::byte* weights = product.panel;
  for (std::int64_t blocks = product.depth / F::values; blocks > 0; --blocks) {
    for (std::int64_t p = 0; p < panels; ++p) {
      pass_block<F, Dot>(weights + p * stride, ahead, levels, rows, row, count,
                         sums.begin() + p * count * cols);
    }
    weights += Block::bytes * cols;
    row += Block::slices * count;
  }
  rows.finish();
  sums.write();
}

template <typename F, template <int, int> typename Dot, template <typename> typename Rows = EachRow>
void multiply_bytes(const QuantisedProduct& product) {
  if (product.rows == 1) {
    multiply_band<F, Dot, OneRow>(product);
  } else {
    multiply_band<F, Dot, Rows>(product);
  }
}

#if HWY_TARGET == HWY_AVX3
template <typename F>
void multiply_strips(const QuantisedProduct& product) {
  if (product.rows < amx::strip_rows) {
    multiply_bytes<F, VnniDot>(product);
  } else {
    multiply_band<F, VnniDot, Strips>(product);
  }
}
#endif

// ---- FP8, whose activations stay floats ----

constexpr int float_slice_depth = 8;
using FloatSlice = std::array<float, float_slice_depth>;

void encode_floats(const RowEncoding& row) {
  FloatSlice* slice = reinterpret_cast<FloatSlice*>(row.band) + row.row;
  for (std::int64_t i = 0; i < row.depth; i += float_slice_depth, slice += row.rows) {
    std::memcpy(slice, row.values + i, sizeof(FloatSlice));
  }
}

/// Passes the rows over one slice. `factors` are 256 times the columns' scales.
HWY_INLINE void pass_fp8_slice(const std::byte* bytes, const Vec (&factors)[vectors],
                               const FloatSlice*& row, float* sum, const float* end) {
  prefetch<float_slice_depth * cols>(bytes + prefetch_distance);
  Vec weights[float_slice_depth * vectors];
  WARPLOOM_UNROLL
  for (int i = 0; i < float_slice_depth * vectors; ++i) weights[i] = load_e4m3(bytes + i * lanes);
  for (; sum != end; ++row) {
    WARPLOOM_UNROLL
    for (int v = 0; v < vectors; ++v, sum += lanes) {
      Vec total = hn::Mul(splat((*row)[0]), weights[v]);
      WARPLOOM_UNROLL
      for (int i = 1; i < float_slice_depth; ++i) {
        total = hn::MulAdd(splat((*row)[i]), weights[i * vectors + v], total);
      }
      store(floats, hn::MulAdd(total, factors[v], load(floats, sum)), sum);
    }
  }
}

template <typename F>
void multiply_fp8(const QuantisedProduct& product) {
  BandSums sums(product);
  const float* const end = sums.end();
  const auto* row = reinterpret_cast<const FloatSlice*>(product.band);
  const std::byte* block = product.panel;
  for (std::int64_t left = product.depth / F::values; left > 0; --left, block += F::bytes * cols) {
    Vec factors[vectors];
    WARPLOOM_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const auto* scales = reinterpret_cast<const float*>(block) + v * lanes;
      factors[v] = F::has_scale ? hn::Mul(load(floats, scales), splat(256)) : splat(256);
    }
    for (int i = 0; i < F::values; i += float_slice_depth) {
      pass_fp8_slice(block + (F::codes_at + i) * cols, factors, row, sums.begin(), end);
    }
  }
  sums.write();
}

template <typename F>
LevelTable levels_of() {
  if constexpr (F::has_table) {
    return {{F::look_up(0x03020100), F::look_up(0x07060504), F::look_up(0x0B0A0908),
             F::look_up(0x0F0E0D0C)}};
  }
  return {};
}

template <template <int, int> typename Dot, template <typename> typename Rows = EachRow>
FormatLoops format_loops(DType dtype) {
  return ir::blocks::with_format(dtype, []<typename F>(F /*format*/) -> FormatLoops {
    if constexpr (IsFp8<F>) {
      return {float_slice_depth, sizeof(FloatSlice), encode_floats, multiply_fp8<F>, false};
    } else {
      using Slice = SliceFor<F, Dot>;
      // Panels take turns block by block, and long blocks leave only one being read at a time.
      constexpr bool takes_many_panels = F::values == slice_depth;
      return {slice_depth,
              sizeof(Slice),
              encode_bytes<Slice, middle_code<F> - DotFor<F, Dot>::offset>,
              multiply_bytes<PanelFormat<F>, Dot, Rows>,
              takes_many_panels,
              levels_of<F>()};
    }
  });
}

QuantisedLoops loops() { return {cols, format_loops<NarrowDot>}; }

QuantisedLoops vnni_loops() {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  return {cols, format_loops<VnniDot>};
#else
  return loops();
#endif
}

#if HWY_TARGET == HWY_AVX3
FormatLoops amx_format_loops(DType dtype) {
  FormatLoops result = format_loops<VnniDot>(dtype);
  ir::blocks::with_format(dtype, [&]<typename F>(F /*format*/) {
    if constexpr (!IsFp8<F>) {
      // Smaller groups would double the tiles that are stored, which is what limits the speed.
      if constexpr (F::group == slice_depth) result.multiply = multiply_strips<PanelFormat<F>>;
    }
  });
  return result;
}
#endif

}  // namespace
}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::cpu {

QuantisedLoops quantised_loops(std::int64_t target) {
  return WARPLOOM_CALL_FOR_TARGET(target, loops);
}

QuantisedLoops quantised_vnni_loops(std::int64_t target) {
  return WARPLOOM_CALL_FOR_TARGET(target, vnni_loops);
}

#if defined(__x86_64__)
QuantisedLoops quantised_amx_loops() { return {amx::panel_cols, N_AVX3::amx_format_loops}; }
#else
QuantisedLoops quantised_sdot_loops() {
  return {N_NEON::cols, N_NEON::format_loops<N_NEON::SignedDot>};
}

QuantisedLoops quantised_i8mm_loops() {
  return {N_NEON::cols, N_NEON::format_loops<N_NEON::MixedDot, N_NEON::RowPairs>};
}
#endif

}  // namespace warploom::cpu
#endif
