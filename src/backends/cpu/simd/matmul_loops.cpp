#include <algorithm>

#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/targets.h"
#include "base/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/matmul_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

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
    if (finish.rectifies) {
      update([](Vec sum, int /*r*/, std::int64_t /*i*/) {
        return hn::IfThenZeroElse(sum <= splat(0), sum);
      });
    }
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

template <int Rows>
HWY_INLINE void prefetch_strip(const float* origin, const std::int64_t* row_offsets) {
  WARPLOOM_UNROLL
  for (int r = 0; r < Rows; ++r) {
    WARPLOOM_UNROLL
    for (std::int64_t col = 0; col < panel_cols; col += cache_line / sizeof(float)) {
      __builtin_prefetch(origin + row_offsets[r] + col, 0, 2);
    }
  }
}

template <int Rows, int Vectors>
void multiply_strip(const PanelProduct& product, std::int64_t row, const float* panel,
                    std::int64_t col, const std::byte* ahead) {
  // Measured: longer bodies run slower, and with 16 registers even two steps make GCC spill.
  constexpr int steps_at_once = panel_vectors == 4 ? 2 : 1;
  const float* lhs = product.lhs;
  const std::int64_t depth_stride = product.lhs_depth_stride;
  const std::int64_t ahead_step = std::min(steps_at_once * product.ahead.step, cache_line);
  float* const out = product.out + row * product.out_stride + col;
  if (const Finish* finish = product.finish) {
    prefetch_strip<Rows>(finish->out + col, finish->out_row_offsets + row);
    if (finish->residual != nullptr && finish->residual != finish->out) {
      prefetch_strip<Rows>(finish->residual + col, finish->residual_row_offsets + row);
    }
  }
  Strip<Rows, 1, Vectors> strip(product, row, out);
  PendingLines lines = *product.upcoming;
  const float* const end = panel + product.depth * panel_cols;
  if (product.depth % steps_at_once != 0) {
    strip.add(lhs, panel, 0);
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
        strip.add(lhs, panel, 0);
      }
    } while (panel != pause);
  }
  if (product.finish != nullptr) {
    strip.write(*product.finish, row, col);
  } else {
    strip.write(out, product.out_stride);
  }
  *product.upcoming = lines;
}

template <int Vectors>
constexpr std::array strips{multiply_strip<1, Vectors>, multiply_strip<2, Vectors>,
                            multiply_strip<3, Vectors>, multiply_strip<4, Vectors>,
                            multiply_strip<5, Vectors>, multiply_strip<6, Vectors>};
static_assert(strips<panel_vectors>.size() == strip_rows);

void multiply(const PanelProduct& product) {
  // With nothing to fetch, it names a line that is at hand: a bad address would be slow.
  const std::byte* ahead = product.ahead.start != nullptr
                               ? product.ahead.start
                               : static_cast<const std::byte*>(product.panels);
  for (std::int64_t row = 0, count = 0; row < product.rows;
       row += count, ahead += product.ahead.strip_stride) {
    // The last two strips are made even: one of two rows would wait on each multiply-add.
    const std::int64_t left = product.rows - row;
    count = left < 2 * strip_rows && left > strip_rows ? left / 2 : std::min(left, strip_rows);
    for (std::int64_t p = 0; p < product.panel_count; ++p) {
      const bool is_half = product.ends_in_half && p + 1 == product.panel_count;
      const auto strip = (is_half ? strips<panel_vectors / 2> : strips<panel_vectors>)[count - 1];
      strip(product, row, static_cast<const float*>(product.panels) + p * product.panel_stride,
            p * panel_cols, ahead + p * product.ahead.panel_stride);
    }
  }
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
