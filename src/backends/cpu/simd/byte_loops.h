#pragma once

// The inner loops of matmuls on 8-bit integers. Sums are exact in 32 bits, and then become f32.

#include <cstdint>

namespace warploom::cpu {

/// The rows of one product. Memory for this many must be there, in `lhs` and in `out`.
constexpr std::int64_t byte_strip_rows = 32;
/// Zeros in the panels bring the depth to a multiple of this.
constexpr std::int64_t byte_depth_step = 64;

/// Unsigned rows [rows, depth] by signed panels, each [depth / 4, panel_cols, 4].
struct ByteProduct {
  const std::uint8_t* lhs = nullptr;
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  std::int64_t terms = 0;  ///< The depth without those zeros.
  const std::int8_t* panels = nullptr;
  std::int64_t panel_count = 0;
  float* out = nullptr;
  std::int64_t out_stride = 0;
  /// No weight is past ±64, so that the sum of two products fits in 16 bits.
  bool has_small_weights = false;

  /// Weights for a later product. So many cache lines are fetched for each step of each panel.
  const std::int8_t* upcoming = nullptr;
  std::int64_t lines_per_step = 0;
};

struct ByteLoops {
  std::int64_t panel_cols;
  void (*multiply)(const ByteProduct&);
  bool has_dot_products = false;
};

/// `target` is one of Highway's target bits.
const ByteLoops* byte_loops(std::int64_t target, bool with_vnni);
const ByteLoops* byte_amx_loops();
const ByteLoops* byte_sdot_loops();
const ByteLoops* byte_i8mm_loops();

}  // namespace warploom::cpu
