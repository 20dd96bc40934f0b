// One loop serves any number of rows: it unpacks a slice of a panel, and passes every row of the
// band over it. One row is then bound by memory, and many share the unpacking.

#include "backends/cpu/simd/quantised_loops.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/quantised_layout.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/quantised_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/byte_slices-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {
namespace {

/// The vectors across a panel. A slice of it fills half of the registers. With AVX2 it stays in the
/// L1 cache instead, since sharing each broadcast gains more than the loads cost.
constexpr int vectors = HWY_TARGET == HWY_AVX2 ? 4 : HWY_TARGET == HWY_SSSE3 ? 1 : 2;
constexpr std::int64_t cols = vectors * lanes;

constexpr std::int64_t prefetch_distance = 4096;

// ---- Weights ----

HWY_INLINE Words repeated(int byte) {
  return hn::Set(ints, static_cast<std::int32_t>(0x01010101U * byte));
}

/// Moves `Bits` bits of each byte from bit `from` to bit `to`, and clears the rest.
template <int Bits>
HWY_INLINE Words move_field(const std::byte* words, int from, int to) {
  const Words word = hn::LoadU(ints, reinterpret_cast<const std::int32_t*>(words));
  if constexpr (Bits == 8) return word;
  const Words moved =
      from >= to ? hn::ShiftRightSame(word, from - to) : hn::ShiftLeftSame(word, to - from);
  return hn::And(moved, repeated(((1 << Bits) - 1) << to));
}

/// One quad of the columns of vector `v`.
template <typename P>
HWY_INLINE Words unpack_quad(const std::byte* planes, int v, int quad) {
  planes += v * lanes * 4;
  const Words low =
      move_field<P::low_bits>(planes + P::low_word(quad) * cols * 4, P::low_shift(quad), 0);
  if constexpr (P::high_bits == 0) return low;
  return hn::Or(low, move_field<P::high_bits>(planes + P::high_word(quad) * cols * 4,
                                              P::high_shift(quad), P::low_bits));
}

/// E4M3 values, divided by 256: their bits then make an f16.
HWY_INLINE Vec load_e4m3(const std::byte* from) {
  const hn::Rebind<std::int16_t, Floats> halves;
  const auto bytes =
      hn::LoadU(hn::Rebind<std::int8_t, Floats>(), reinterpret_cast<const std::int8_t*>(from));
  const auto bits = hn::ShiftLeft<7>(hn::PromoteTo(halves, bytes));
  // Bit 14 holds a copy of the sign. It must be set just for NaN, which alone carries into it.
  const auto carried = hn::And(hn::Add(bits, hn::Set(halves, 0x80)), hn::Set(halves, 0x4000));
  HWY_ALIGN std::int16_t f16[lanes];
  hn::Store(hn::Xor(bits, carried), halves, f16);
  F16 typed[lanes];
  std::memcpy(typed, f16, sizeof typed);
  return load(floats, typed);
}

template <typename F>
HWY_INLINE Vec unpack_step(const std::byte* block, int v, int index) {
  using Block = PanelBlock<F>;
  const Words quad =
      unpack_quad<typename Block::StepPlanes>(block + Block::steps_at * cols, v, index / 4);
  const Words step = hn::And(hn::ShiftRightSame(quad, index % 4 * 8), hn::Set(ints, 255));
  return hn::ConvertTo(floats, hn::Sub(step, hn::Set(ints, F::step_zero)));
}

template <typename F>
HWY_INLINE Vec unpack_scale(const std::byte* block, int v, int group) {
  if (HasByteScales<F>) return hn::Mul(load_e4m3(block + group * cols + v * lanes), splat(128));
  const Vec unit = load(floats, reinterpret_cast<const F16*>(block) + v * lanes);
  if constexpr (HasSteps<F>) return hn::Mul(unit, unpack_step<F>(block, v, group));
  return unit;
}

template <typename F>
HWY_INLINE Vec unpack_minimum(const std::byte* block, int v, [[maybe_unused]] int group) {
  static_assert(F::zero == 0);
  using Block = PanelBlock<F>;
  const Vec unit =
      load(floats, reinterpret_cast<const F16*>(block + Block::minima_at * cols) + v * lanes);
  if constexpr (HasSteps<F>) return hn::Mul(unit, unpack_step<F>(block, v, Block::groups + group));
  return unit;
}

/// Turns codes into the levels that they stand for, in a format that has a table.
template <typename F>
class Levels {
 public:
  HWY_INLINE Levels() : table_(hn::Zero(ints)) {
    if constexpr (F::has_table) {
      HWY_ALIGN const std::uint32_t words[] = {F::look_up(0x03020100), F::look_up(0x07060504),
                                               F::look_up(0x0B0A0908), F::look_up(0x0F0E0D0C)};
      table_ = hn::BitCast(ints, hn::LoadDup128(hn::RebindToUnsigned<Floats>(), words));
    }
  }

  HWY_INLINE Words operator()(Words codes) const {
    return F::has_table ? hn::TableLookupBytes(table_, codes) : codes;
  }

 private:
  Words table_;
};

template <std::int64_t Bytes>
HWY_INLINE void prefetch_past(const std::byte* weights) {
  WARPLOOM_UNROLL
  for (std::int64_t byte = 0; byte < Bytes; byte += cache_line) {
    __builtin_prefetch(weights + prefetch_distance + byte);
  }
}

// ---- Products ----

/// The results of a band by a panel.
class BandSums {
 public:
  HWY_INLINE explicit BandSums(const QuantisedProduct& product) : product_(product) {
    std::fill_n(sums_, product.rows * cols, 0.0F);
  }

  HWY_INLINE float* begin() { return sums_; }
  HWY_INLINE float* end() { return sums_ + product_.rows * cols; }

  HWY_INLINE void write() const {
    for (std::int64_t row = 0; row < product_.rows; ++row) {
      std::memcpy(product_.out + row * product_.out_stride, sums_ + row * cols,
                  cols * sizeof(float));
    }
  }

 private:
  const QuantisedProduct& product_;
  HWY_ALIGN float sums_[most_band_rows * cols];
};

/// A slice of a panel, unpacked.
template <typename F, template <int, int> typename Dot>
class WeightSlice {
 public:
  using Row = SliceFor<F, Dot>;
  static constexpr int groups = slice_depth / F::group;

  HWY_INLINE WeightSlice(const std::byte* planes, const Vec (*scales)[vectors],
                         const Vec (*centres)[vectors], const Levels<F>& levels) {
    WARPLOOM_UNROLL
    for (int v = 0; v < vectors; ++v) {
      WARPLOOM_UNROLL
      for (int q = 0; q < slice_quads; ++q) {
        codes_[q][v] = levels(unpack_quad<typename PanelBlock<F>::CodePlanes>(planes, v, q));
      }
      WARPLOOM_UNROLL
      for (int g = 0; g < groups; ++g) {
        scales_[g][v] = scales[g][v];
        if constexpr (F::has_minimum) centres_[g][v] = centres[g][v];
      }
    }
  }

  HWY_INLINE void add_product(const Row& row, float* sums) const {
    Vec totals[vectors];
    WARPLOOM_UNROLL
    for (int v = 0; v < vectors; ++v) totals[v] = load(floats, sums + v * lanes);
    WARPLOOM_UNROLL
    for (int g = 0; g < groups; ++g) add_group(row, g, totals);
    WARPLOOM_UNROLL
    for (int v = 0; v < vectors; ++v) store(floats, totals[v], sums + v * lanes);
  }

 private:
  static constexpr int group_quads = F::group / 4;

  /// GCC would construct a plain array in a loop, in memory.
  template <std::size_t... V>
  static HWY_INLINE auto start_dots(Words start, std::index_sequence<V...> /*each*/) {
    return std::array{(static_cast<void>(V), DotFor<F, Dot>(start))...};
  }

  HWY_INLINE void add_group(const Row& row, int g, Vec* totals) const {
    auto dots = start_dots(hn::Set(ints, row.starts[g]), std::make_index_sequence<vectors>());
    WARPLOOM_UNROLL
    for (int q = 0; q < group_quads; ++q) {
      const int quad = g * group_quads + q;
      const Words activations = splat_word(&row.codes[4 * quad]);
      Words flips = hn::Zero(ints);
      if constexpr (Row::has_flips) flips = splat_word(&row.flips[4 * quad]);
      WARPLOOM_UNROLL
      for (int v = 0; v < vectors; ++v) {
        dots[v].add(q, hn::Xor(codes_[quad][v], flips), activations);
      }
    }
    WARPLOOM_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const Vec dot = scaled(hn::BitCast(floats, dots[v].total()), scales_[g][v]);
      totals[v] = hn::MulAdd(dot, splat(row.scale), totals[v]);
      if constexpr (F::has_minimum) {
        totals[v] = hn::MulAdd(centres_[g][v], splat(row.sums[g]), totals[v]);
      }
    }
  }

  /// A scale has at most 19 significant bits, so its product with the anchor is exact.
  static HWY_INLINE Vec scaled(Vec anchored, Vec scale) {
    return HWY_NATIVE_FMA ? hn::MulSub(anchored, scale, hn::Mul(splat(anchor), scale))
                          : hn::Mul(hn::Sub(anchored, splat(anchor)), scale);
  }

  Words codes_[slice_quads][vectors];
  Vec scales_[groups][vectors];
  Vec centres_[groups][vectors];
};

template <typename F, template <int, int> typename Dot, bool IsOneRow>
void multiply_band(const QuantisedProduct& product) {
  using Block = PanelBlock<F>;
  using Slice = WeightSlice<F, Dot>;
  const Levels<F> levels;
  BandSums sums(product);
  float* const end = sums.end();
  const auto* row = reinterpret_cast<const typename Slice::Row*>(product.band);
  const std::byte* weights = product.panel;
  for (std::int64_t blocks = product.depth / F::values; blocks > 0; --blocks) {
    prefetch_past<Block::codes_at * cols>(weights);
    Vec scales[Block::groups][vectors], centres[Block::groups][vectors];
    WARPLOOM_UNROLL
    for (int i = 0; i < Block::groups * vectors; ++i) {
      const int group = i / vectors, v = i % vectors;
      scales[group][v] = unpack_scale<F>(weights, v, group);
      if constexpr (F::has_minimum) {
        centres[group][v] = hn::MulSub(scales[group][v], splat(middle_code<F>),
                                       unpack_minimum<F>(weights, v, group));
      }
    }
    weights += Block::codes_at * cols;
    for (int s = 0; s < Block::slices; ++s, weights += Block::slice_bytes * cols) {
      prefetch_past<Block::slice_bytes * cols>(weights);
      const Slice slice(weights, &scales[s * Slice::groups], &centres[s * Slice::groups], levels);
      float* sum = sums.begin();
      do {
        slice.add_product(*row++, sum);
      } while (!IsOneRow && (sum += cols) != end);
    }
  }
  sums.write();
}

/// With no loop over the rows, the compiler uses each weight as it is unpacked, and stores none.
template <typename F, template <int, int> typename Dot>
void multiply_bytes(const QuantisedProduct& product) {
  if (product.rows == 1) {
    multiply_band<F, Dot, true>(product);
  } else {
    multiply_band<F, Dot, false>(product);
  }
}

// ---- FP8, whose activations stay floats ----

constexpr int float_slice_depth = 8;
using FloatSlice = std::array<float, float_slice_depth>;

void encode_floats(const RowEncoding& row) {
  FloatSlice* slice = reinterpret_cast<FloatSlice*>(row.band) + row.row;
  for (std::int64_t i = 0; i < row.depth; i += float_slice_depth, slice += row.rows) {
    std::memcpy(slice, row.values + i, sizeof(FloatSlice));
  }
}

void multiply_fp8(const QuantisedProduct& product) {
  constexpr std::int64_t slice_bytes = float_slice_depth * cols;
  BandSums sums(product);
  float* const end = sums.end();
  const auto* row = reinterpret_cast<const FloatSlice*>(product.band);
  const std::byte* const panel_end = product.panel + product.depth * cols;
  for (const std::byte* bytes = product.panel; bytes != panel_end; bytes += slice_bytes) {
    prefetch_past<slice_bytes>(bytes);
    Vec weights[float_slice_depth * vectors];
    WARPLOOM_UNROLL
    for (int i = 0; i < float_slice_depth * vectors; ++i) weights[i] = load_e4m3(bytes + i * lanes);
    for (float* sum = sums.begin(); sum != end; ++row) {
      WARPLOOM_UNROLL
      for (int v = 0; v < vectors; ++v, sum += lanes) {
        Vec total = hn::Mul(splat((*row)[0]), weights[v]);
        WARPLOOM_UNROLL
        for (int i = 1; i < float_slice_depth; ++i) {
          total = hn::MulAdd(splat((*row)[i]), weights[i * vectors + v], total);
        }
        store(floats, hn::MulAdd(total, splat(256), load(floats, sum)), sum);
      }
    }
  }
  sums.write();
}

template <template <int, int> typename Dot>
FormatLoops format_loops(DType dtype) {
  return ir::blocks::with_format(dtype, []<typename F>(F /*format*/) -> FormatLoops {
    if constexpr (is_fp8<F>) {
      return {float_slice_depth, sizeof(FloatSlice), encode_floats, multiply_fp8};
    } else {
      using Slice = SliceFor<F, Dot>;
      return {slice_depth, sizeof(Slice), encode_bytes<Slice, middle_code<F>>,
              multiply_bytes<F, Dot>};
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

}  // namespace warploom::cpu
#endif
