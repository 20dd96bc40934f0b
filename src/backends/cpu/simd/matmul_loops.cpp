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

/// Where a strip prefetches: at `start`, and `step` bytes further for each row of the panel.
struct Lookahead {
  const char* start = nullptr;
  std::int64_t step = 0;
};

/// The sums of `Rows` rows by `Panels` panels, held in registers over the whole depth.
template <int Rows, int Panels, typename T, bool Prefetches>
HWY_NOINLINE void multiply_strip(const PanelProduct& product, const float* lhs, const T* panel,
                                 float* out, Lookahead ahead) {
  constexpr int vectors = Panels * panel_vectors;
  const std::int64_t row_stride = product.lhs_row_stride;
  const std::int64_t depth_stride = product.lhs_depth_stride;
  const std::int64_t panel_stride = product.panel_stride;
  const std::int64_t out_stride = product.out_stride;

  Vec sums[Rows * vectors];
  WARPLOOM_UNROLL
  for (int i = 0; i < Rows * vectors; ++i) {
    const float* place = out + i / vectors * out_stride + i % vectors * lanes;
    sums[i] = product.accumulate ? load(floats, place) : hn::Zero(floats);
  }
  const T* const end = panel + product.depth * panel_cols;

#pragma GCC unroll 2
  for (; panel != end; panel += panel_cols, lhs += depth_stride) {
    Vec weights[vectors];
    WARPLOOM_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const std::int64_t offset = v / panel_vectors * panel_stride + v % panel_vectors * lanes;
      weights[v] = load(floats, panel + offset);
      if (Prefetches && v % panel_vectors * lanes * sizeof(T) % cache_line == 0) {
        prefetch(ahead.start + offset * sizeof(T));
      }
    }
    ahead.start += ahead.step;
    WARPLOOM_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec x = splat(lhs[r * row_stride]);
      WARPLOOM_UNROLL
      for (int v = 0; v < vectors; ++v) {
        sums[r * vectors + v] = hn::MulAdd(x, weights[v], sums[r * vectors + v]);
      }
    }
  }
  WARPLOOM_UNROLL
  for (int i = 0; i < Rows * vectors; ++i) {
    store(floats, sums[i], out + i / vectors * out_stride + i % vectors * lanes);
  }
}

template <typename T, bool Prefetches>
HWY_INLINE void multiply_rows(const PanelProduct& product, std::int64_t row, const T* panel,
                              float* out, Lookahead ahead) {
  static constexpr std::array<decltype(&multiply_strip<1, 1, T, Prefetches>), strip_rows> strips{
      multiply_strip<1, 1, T, Prefetches>, multiply_strip<2, 1, T, Prefetches>,
      multiply_strip<3, 1, T, Prefetches>, multiply_strip<4, 1, T, Prefetches>,
      multiply_strip<5, 1, T, Prefetches>, multiply_strip<6, 1, T, Prefetches>};
  strips[std::min(product.rows - row, strip_rows) - 1](
      product, product.lhs + row * product.lhs_row_stride, panel, out + row * product.out_stride,
      ahead);
}

void multiply(const PanelProduct& product) {
  const auto* panels = static_cast<const float*>(product.panels);
  for (std::int64_t row = 0; row < product.rows; row += strip_rows) {
    for (std::int64_t p = 0; p < product.panel_count; ++p) {
      multiply_rows<float, false>(product, row, panels + p * product.panel_stride,
                                  product.out + p * panel_cols, {});
    }
  }
}

template <typename T>
Lookahead look_past(const T* panel) {
  constexpr std::int64_t distance = 4096;
  return {reinterpret_cast<const char*>(panel) + distance, panel_cols * sizeof(T)};
}

/// Takes a panel in pieces that stay in the L1 cache while each strip of rows passes over them.
/// Each strip prefetches its share of the next piece, which keeps memory busy all the time.
template <typename T>
void stream_in_pieces(const PanelProduct& product, const T* panel, float* out) {
  constexpr std::int64_t row_bytes = panel_cols * sizeof(T);
  constexpr std::int64_t piece_depth = 12288 / row_bytes;
  const std::int64_t step = ceil_div(row_bytes, ceil_div(product.rows, strip_rows));
  PanelProduct piece = product;
  for (std::int64_t done = 0; done < product.depth; done += piece.depth) {
    piece.depth = std::min(piece_depth, product.depth - done);
    piece.lhs = product.lhs + done * product.lhs_depth_stride;
    piece.accumulate = product.accumulate || done > 0;
    const T* weights = panel + done * panel_cols;
    Lookahead ahead{reinterpret_cast<const char*>(weights) + piece_depth * row_bytes, step};
    for (std::int64_t row = 0; row < product.rows; row += strip_rows) {
      multiply_rows<T, true>(piece, row, weights, out, ahead);
      ahead.start += piece.depth * step;
    }
  }
}

template <typename T>
void stream(const PanelProduct& product) {
  for (std::int64_t p = 0; p < product.panel_count; ++p) {
    const T* panel = static_cast<const T*>(product.panels) + p * product.panel_stride;
    float* out = product.out + p * panel_cols;
    if (product.rows > strip_rows) {
      stream_in_pieces(product, panel, out);
    } else if (product.rows <= 2 && p + 1 < product.panel_count) {
      // One panel would give too few independent sums to hide the latency of a multiply-add.
      const auto pair =
          product.rows == 1 ? multiply_strip<1, 2, T, true> : multiply_strip<2, 2, T, true>;
      pair(product, product.lhs, panel, out, look_past(panel));
      ++p;
    } else {
      multiply_rows<T, true>(product, 0, panel, out, look_past(panel));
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
