#include <algorithm>

#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/targets.h"
#include "base/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/matmul_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {
namespace {

/// The sums of `Rows` rows by `Panels` panels, which stay in registers over the whole depth. With
/// fewer `vectors`, the last columns are left out.
template <int Rows, int Panels, int vectors = Panels * panel_vectors>
class Strip {
 public:
  /// For the rows of `product` from `row` on, and panels that are `spacing` apart.
  HWY_INLINE Strip(const PanelProduct& product, std::int64_t row, const float* out,
                   std::int64_t spacing = 1)
      : spacing_(spacing) {
    const bool accumulate = product.accumulate;
    WARPLOOM_UNROLL
    for (int r = 0; r < Rows; ++r, out += product.out_stride) {
      offsets_[r] = product.lhs_row_offsets != nullptr ? product.lhs_row_offsets[row + r]
                                                       : (row + r) * product.lhs_row_stride;
      WARPLOOM_UNROLL
      for (int v = 0; v < vectors; ++v) {
        sums_[r][v] = accumulate ? load(floats, out + col_of(v)) : hn::Zero(floats);
      }
    }
  }

  /// Adds the product of a column of lhs and a row of each panel.
  template <typename T>
  HWY_INLINE void add(const float* lhs, const T* panel, std::int64_t panel_stride) {
    Vec weights[vectors];
    WARPLOOM_UNROLL
    for (int v = 0; v < vectors; ++v) {
      weights[v] =
          load(floats, panel + v / panel_vectors * panel_stride + v % panel_vectors * lanes);
    }
    WARPLOOM_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec x = splat(lhs[offsets_[r]]);
      WARPLOOM_UNROLL
      for (int v = 0; v < vectors; ++v) sums_[r][v] = hn::MulAdd(x, weights[v], sums_[r][v]);
    }
  }

  HWY_INLINE void write(float* out, std::int64_t stride) const {
    WARPLOOM_UNROLL
    for (int r = 0; r < Rows; ++r, out += stride) {
      WARPLOOM_UNROLL
      for (int v = 0; v < vectors; ++v) store(floats, sums_[r][v], out + col_of(v));
    }
  }

  /// `row` and `col` are the strip's place in what `finish` describes.
  HWY_INLINE void write(const Finish& finish, std::int64_t row, std::int64_t col) {
    if (finish.bias != nullptr) {
      update([&](Vec sum, int /*r*/, std::int64_t i) {
        return sum + load(floats, finish.bias + col + i);
      });
    }
    const auto residual = [&](int r, std::int64_t i) {
      return load(floats, finish.residual + finish.residual_row_offsets[row + r] + col + i);
    };
    if (finish.residual_bias != nullptr) {
      update([&](Vec sum, int r, std::int64_t i) {
        return sum + (residual(r, i) + load(floats, finish.residual_bias + col + i));
      });
    } else if (finish.residual != nullptr) {
      update([&](Vec sum, int r, std::int64_t i) { return sum + residual(r, i); });
    }
    math::activate(sums_, finish.activation);
    float* const origin = finish.out + col;
    const std::int64_t* const offsets = finish.out_row_offsets + row;
    WARPLOOM_UNROLL
    for (int r = 0; r < Rows; ++r) {
      float* out = origin + offsets[r];
      WARPLOOM_UNROLL
      for (int v = 0; v < vectors; ++v) store(floats, sums_[r][v], out + v * lanes);
    }
  }

 private:
  HWY_INLINE std::int64_t col_of(int v) const {
    return v / panel_vectors * spacing_ * panel_cols + v % panel_vectors * lanes;
  }

  /// Replaces each vector by `change(vector, row, first_col)`.
  template <typename Change>
  HWY_INLINE void update(const Change& change) {
    WARPLOOM_UNROLL
    for (int r = 0; r < Rows; ++r) {
      WARPLOOM_UNROLL
      for (int v = 0; v < vectors; ++v) sums_[r][v] = change(sums_[r][v], r, v * lanes);
    }
  }

  Vec sums_[Rows][vectors];
  std::int64_t offsets_[Rows];
  std::int64_t spacing_;
};

// ---- Panels in cache ----

template <int Rows, int Vectors>
HWY_INLINE void prefetch_strip(const float* origin, const std::int64_t* row_offsets) {
  WARPLOOM_UNROLL
  for (int r = 0; r < Rows; ++r) {
    WARPLOOM_UNROLL
    for (std::int64_t col = 0; col < Vectors * lanes; col += cache_line / sizeof(float)) {
      __builtin_prefetch(origin + row_offsets[r] + col, 0, 2);
    }
  }
}

/// Finishes sums that end in part of a vector, whose last columns are not there to be touched.
void finish_ragged(const PanelProduct& product, std::int64_t first, std::int64_t rows,
                   std::int64_t col, std::int64_t end) {
  const Finish& finish = *product.finish;
  for (; col < end; col += lanes) {
    const std::int64_t count = end - col;
    const auto read = [&](const float* from) {
      return count < lanes ? load_first(from + col, count) : load(floats, from + col);
    };
    const Vec bias = finish.bias != nullptr ? read(finish.bias) : splat(-0.0F);
    const Vec other = finish.residual_bias != nullptr ? read(finish.residual_bias) : splat(-0.0F);
    for (std::int64_t row = first; row < first + rows; ++row) {
      Vec sum[1][1] = {{load(floats, product.out + row * product.out_stride + col) + bias}};
      if (finish.residual != nullptr) {
        sum[0][0] += read(finish.residual + finish.residual_row_offsets[row]) + other;
      }
      math::activate(sum, finish.activation);
      float* out = finish.out + finish.out_row_offsets[row] + col;
      count < lanes ? store_first(sum[0][0], out, count) : store(floats, sum[0][0], out);
    }
  }
}

template <typename AStrip>
HWY_INLINE void add_listed(AStrip& strip, const PanelProduct& product, const float* panel) {
  const float* lhs = product.lhs;
  const std::int64_t* offset = product.lhs_depth_offsets;
  for (const std::int64_t* end = offset + product.depth; offset != end; panel += panel_cols) {
    const float* column = lhs + *offset++;
    // Or GCC adds the two offsets for each row.
    asm("" : "+r"(column));
    strip.add(column, panel, product.panel_stride);
  }
}

template <typename AStrip>
HWY_INLINE void add_strided(AStrip& strip, const PanelProduct& product, const float* panel,
                            const std::byte* ahead) {
  // Measured: longer bodies run slower, and with 16 registers even two steps make GCC spill.
  constexpr int steps_at_once = panel_vectors == 4 ? 2 : 1;
  const float* lhs = product.lhs;
  const std::int64_t depth_stride = product.lhs_depth_stride;
  const std::int64_t ahead_step = std::min(steps_at_once * product.ahead.step, cache_line);
  PendingLines lines = *product.upcoming;
  const float* const end = panel + product.depth * panel_cols;
  if (product.depth % steps_at_once != 0) {
    strip.add(lhs, panel, product.panel_stride);
    lhs += depth_stride;
    panel += panel_cols;
  }
  while (panel != end) {
    const float* pause = end;
    if (lines.next != lines.end) {
      const auto* last = lines.next + std::min(lines.burst, lines.end - lines.next);
      // Only as far as the L2 cache.
      while (lines.next != last) __builtin_prefetch(*lines.next++, 0, 2);
      pause = panel + std::min(end - panel, steps_per_prefetch * panel_cols);
    }
    do {
      __builtin_prefetch(ahead, 0, 2);
      ahead += ahead_step;
      // From the L2 cache. Measured: this gains 2% with AVX2, where a step reads one line.
      if constexpr (HWY_TARGET == HWY_AVX2) __builtin_prefetch(panel + 8 * panel_cols);
      WARPLOOM_UNROLL
      for (int i = 0; i < steps_at_once; ++i, lhs += depth_stride, panel += panel_cols) {
        strip.add(lhs, panel, product.panel_stride);
      }
    } while (panel != pause);
  }
  *product.upcoming = lines;
}

/// `finish` replaces that of the product.
template <int Rows, int Vectors, bool IsListed>
void multiply_strip(const PanelProduct& product, std::int64_t row, const float* panel,
                    std::int64_t col, const std::byte* ahead, const Finish* finish) {
  float* const out = product.out + row * product.out_stride + col;
  if (finish != nullptr) {
    prefetch_strip<Rows, Vectors>(finish->out + col, finish->out_row_offsets + row);
    if (finish->residual != nullptr && finish->residual != finish->out) {
      prefetch_strip<Rows, Vectors>(finish->residual + col, finish->residual_row_offsets + row);
    }
  }
  Strip<Rows, 1, Vectors> strip(product, row, out);
  IsListed ? add_listed(strip, product, panel) : add_strided(strip, product, panel, ahead);
  if (finish != nullptr) {
    strip.write(*finish, row, col);
  } else {
    strip.write(out, product.out_stride);
  }
}

template <int Vectors, bool IsListed>
constexpr std::array strips_of{
    multiply_strip<1, Vectors, IsListed>, multiply_strip<2, Vectors, IsListed>,
    multiply_strip<3, Vectors, IsListed>, multiply_strip<4, Vectors, IsListed>,
    multiply_strip<5, Vectors, IsListed>, multiply_strip<6, Vectors, IsListed>};
static_assert(strips_of<1, false>.size() == strip_rows);

/// By the number of vectors, and then of rows.
template <bool IsListed, int... Vectors>
constexpr auto strips_by_width(std::integer_sequence<int, Vectors...> /*widths*/) {
  return std::array{strips_of<Vectors + 1, IsListed>...};
}

template <bool IsListed>
constexpr auto all_strips =
    strips_by_width<IsListed>(std::make_integer_sequence<int, panel_vectors>());

/// With 16 registers, a last panel of one vector would have too few sums to keep the multipliers
/// busy. It joins the one before, four rows at a time.
constexpr int joint_rows = 4, joint_vectors = panel_vectors == 2 ? 3 : 1;
template <bool IsListed>
constexpr std::array joint_strips{
    multiply_strip<1, joint_vectors, IsListed>, multiply_strip<2, joint_vectors, IsListed>,
    multiply_strip<3, joint_vectors, IsListed>, multiply_strip<4, joint_vectors, IsListed>};

template <bool IsListed>
void multiply_as(const PanelProduct& product) {
  const std::int64_t cols = product.panel_count * panel_cols - product.spare_cols;
  const bool joins = panel_vectors == 2 && product.panel_count > 1 && product.spare_cols >= lanes;
  const std::int64_t alone = joins ? product.panel_count - 2 : product.panel_count;
  // With nothing to fetch, it names a line that is at hand: a bad address would be slow.
  const std::byte* const ahead = product.ahead.start != nullptr
                                     ? product.ahead.start
                                     : static_cast<const std::byte*>(product.panels);
  const auto run = [&](auto strip, std::int64_t row, std::int64_t rows, std::int64_t p,
                       std::int64_t width, const std::byte* share) {
    const bool is_ragged = product.finish != nullptr && width % lanes != 0;
    strip(product, row, static_cast<const float*>(product.panels) + p * product.panel_stride,
          p * panel_cols, share + p * product.ahead.panel_stride,
          is_ragged ? nullptr : product.finish);
    if (is_ragged) finish_ragged(product, row, rows, p * panel_cols, cols);
  };
  // The last two strips are made even: one of two rows would wait on each multiply-add.
  const auto rows_from = [&](std::int64_t row, std::int64_t most) {
    const std::int64_t left = product.rows - row;
    return left < 2 * most && left > most ? left / 2 : std::min(left, most);
  };
  const std::byte* share = ahead;
  for (std::int64_t row = 0, count = 0; alone > 0 && row < product.rows; row += count) {
    count = rows_from(row, strip_rows);
    for (std::int64_t p = 0; p < alone; ++p) {
      const std::int64_t width = std::min(panel_cols, cols - p * panel_cols);
      run(all_strips<IsListed>[(width - 1) / lanes][count - 1], row, count, p, width, share);
    }
    share += product.ahead.strip_stride;
  }
  for (std::int64_t row = 0, count = 0; joins && row < product.rows; row += count) {
    count = rows_from(row, joint_rows);
    run(joint_strips<IsListed>[count - 1], row, count, alone, cols - alone * panel_cols,
        ahead + row / strip_rows * product.ahead.strip_stride);
  }
}

void multiply(const PanelProduct& product) {
  product.lhs_depth_offsets != nullptr ? multiply_as<true>(product) : multiply_as<false>(product);
}

// ---- Panels that come from memory ----

template <int Rows, int Panels, typename T>
void stream_strip(const PanelProduct& product, std::int64_t row, const T* panel, float* out,
                  Lookahead ahead, std::int64_t spacing) {
  const float* lhs = product.lhs;
  const std::int64_t depth_stride = product.lhs_depth_stride;
  const std::int64_t panel_stride = product.panel_stride * spacing;
  Strip<Rows, Panels> strip(product, row, out, spacing);
  const T* const end = panel + product.depth * panel_cols;
  for (; panel != end; panel += panel_cols, lhs += depth_stride, ahead.start += ahead.step) {
    WARPLOOM_UNROLL
    for (int p = 0; p < Panels; ++p) {
      WARPLOOM_UNROLL
      for (std::size_t byte = 0; byte < panel_cols * sizeof(T); byte += cache_line) {
        __builtin_prefetch(ahead.start + p * panel_stride * sizeof(T) + byte);
      }
    }
    strip.add(lhs, panel, panel_stride);
  }
  strip.write(out, product.out_stride);
}

template <typename T>
void stream_rows(const PanelProduct& product, std::int64_t row, const T* panel, float* out,
                 Lookahead ahead) {
  static constexpr std::array strips{stream_strip<1, 1, T>, stream_strip<2, 1, T>,
                                     stream_strip<3, 1, T>, stream_strip<4, 1, T>,
                                     stream_strip<5, 1, T>, stream_strip<6, 1, T>};
  static_assert(strips.size() == strip_rows);
  strips[std::min(product.rows - row, strip_rows) - 1](product, row, panel,
                                                       out + row * product.out_stride, ahead, 1);
}

template <typename T>
Lookahead look_past(const T* panel) {
  constexpr std::int64_t distance = 3072;
  return {reinterpret_cast<const std::byte*>(panel) + distance, panel_cols * sizeof(T)};
}

/// Takes a panel in pieces that stay in the L1 cache while each strip of rows passes over them.
/// Each strip prefetches its share of the next piece, which keeps memory busy all the time.
template <typename T>
void stream_in_pieces(const PanelProduct& product, const T* panel, float* out) {
  constexpr std::int64_t row_bytes = panel_cols * sizeof(T);
  constexpr std::int64_t piece_depth = 8192 / row_bytes;
  const std::int64_t step = ceil_div(row_bytes, ceil_div(product.rows, strip_rows));
  PanelProduct piece = product;
  for (std::int64_t done = 0; done < product.depth; done += piece.depth) {
    piece.depth = std::min(piece_depth, product.depth - done);
    piece.lhs = product.lhs + done * product.lhs_depth_stride;
    piece.accumulate = product.accumulate || done > 0;
    const T* weights = panel + done * panel_cols;
    Lookahead ahead{reinterpret_cast<const std::byte*>(weights) + piece_depth * row_bytes, step};
    for (std::int64_t row = 0; row < product.rows; row += strip_rows) {
      stream_rows(piece, row, weights, out, ahead);
      ahead.start += piece.depth * step;
    }
  }
}

/// Divides the panels from `first` on into `Streams` equal runs, and reads those side by side.
/// Gives the first panel that is left over.
template <int Rows, int Streams, typename T>
std::int64_t stream_side_by_side(const PanelProduct& product, std::int64_t first) {
  const std::int64_t run = (product.panel_count - first) / Streams;
  for (std::int64_t p = first; p < first + run; ++p) {
    const T* panel = static_cast<const T*>(product.panels) + p * product.panel_stride;
    stream_strip<Rows, Streams>(product, 0, panel, product.out + p * panel_cols, look_past(panel),
                                run);
  }
  return first + run * Streams;
}

template <typename T>
void stream(const PanelProduct& product) {
  // One panel would give too few independent sums to hide the latency of a multiply-add, and too
  // few streams to keep memory busy.
  std::int64_t p = 0;
  if (product.rows == 1) {
    p = stream_side_by_side<1, 2, T>(product, stream_side_by_side<1, 4, T>(product, 0));
  } else if (product.rows == 2) {
    p = stream_side_by_side<2, 2, T>(product, 0);
  }
  for (; p < product.panel_count; ++p) {
    const T* panel = static_cast<const T*>(product.panels) + p * product.panel_stride;
    float* out = product.out + p * panel_cols;
    if (product.rows > strip_rows) {
      stream_in_pieces(product, panel, out);
    } else {
      stream_rows(product, 0, panel, out, look_past(panel));
    }
  }
}

MatmulLoops loops() {
  return {.panel_cols = panel_cols,
          .multiply = multiply,
          .stream = {stream<float>, stream<F16>, stream<BF16>}};
}

}  // namespace
}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::cpu {

MatmulLoops matmul_loops(std::int64_t target) { return WARPLOOM_CALL_FOR_TARGET(target, loops); }

}  // namespace warploom::cpu
#endif
