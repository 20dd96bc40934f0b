#pragma once

// A chain is a value and the elementwise ops that follow it one after another. Its loop keeps eight
// vectors in registers from the first op to the last, and so chooses each op once for all eight.

#include <cstdint>
#include <span>

#include "backends/cpu/simd/loops.h"

namespace warploom::cpu {

/// What becomes of x.
enum class LinkOp {
  add,  ///< x + a, and so on.
  sub,
  mul,
  div,
  min,
  max,
  multiply_add,  ///< x * a + b
  activate,
  round,
  truncate,  ///< As a cast to an integer type that holds x, and back.
  /// To a u8 and back: round(x / a) * a, for a scalar a. The quotient is clamped to the range of
  /// `activation`, whose low end NaN takes.
  requantise,
};

/// These need every register, so they end a chain, in a pass of their own.
enum class Curve { none, silu, gelu, gelu_tanh };

struct Link {
  LinkOp op = LinkOp::add;
  int a = -1;  ///< This and `b` index Chain::values.
  int b = -1;
  Activation activation;
};

enum class TapOp { dot, sum, min, max };

constexpr TapOp tap_op_for(ir::ReduceOp op) {
  if (op == ir::ReduceOp::sum) return TapOp::sum;
  return op == ir::ReduceOp::min ? TapOp::min : TapOp::max;
}

/// Combines shifted copies of a value, as a depthwise convolution or a pool does.
struct Taps {
  TapOp op = TapOp::sum;
  std::span<const std::int64_t> offsets;
  /// For `dot`: each tap's row of weights.
  const float* weights = nullptr;
  const std::int64_t* weight_offsets = nullptr;
};

/// Rows of adjacent floats, which start at listed offsets or else a stride apart.
struct ChainRows {
  float* data = nullptr;
  std::int64_t stride = 0;
  const std::int64_t* offsets = nullptr;

  float* row(std::int64_t i) const { return data + (offsets != nullptr ? offsets[i] : i * stride); }
};

/// `out` may lie on top of an operand or of the source, where no later tap reads.
struct Chain {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  ChainRows source;
  Taps taps;  ///< With no offsets, the source is taken as it is.
  std::span<const Link> links;
  const TileValue* values = nullptr;
  ChainRows out;
  Curve curve = Curve::none;
};

/// The rows that share each load of a weight.
constexpr std::int64_t chain_rows = 4;

}  // namespace warploom::cpu
