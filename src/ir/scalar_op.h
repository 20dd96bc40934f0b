#pragma once

#include <span>
#include <string_view>

#include "ir/element.h"
#include "warploom/types.h"

namespace warploom::ir {

using warploom::to_string;

/// What an elementwise node, or an instruction of a fused expression, does to each element.
enum class ScalarOp {
  // One operand of any type. Floats truncate, saturating at the ends of i64, or for u64 at its top
  // (NaN gives 0), and integers wrap.
  cast,
  // One float or integer.
  neg,
  abs,
  // One float.
  exp,
  log,
  sqrt,
  rsqrt,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  silu,
  gelu,
  gelu_tanh,
  floor,
  ceil,
  round,
  // Two floats or two integers. Integer div and mod truncate, and give 0 for a zero divisor.
  // min and max return NaN if either operand is NaN.
  add,
  sub,
  mul,
  div,
  mod,
  min,
  max,
  // Two floats.
  pow,
  // Two integers. A shift by a negative count, or by the width or more, moves every bit out.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  // Two operands of one type, giving a boolean.
  equal,
  not_equal,
  less,
  less_equal,
  // Booleans.
  logical_and,
  logical_or,
  logical_not,
  // A boolean, then two operands of one type.
  select,
};

/// min and max return NaN if any element is NaN.
enum class ReduceOp { sum, min, max };

enum class OperandRule { any, numeric, floating, integer, boolean };

struct ScalarOpTraits {
  std::string_view name;
  int arity;
  OperandRule operands;
  bool compares;  ///< The result is boolean.
  bool costly;    ///< Worth a trip through memory to avoid computing it twice.
};

const ScalarOpTraits& traits(ScalarOp op);
std::string_view to_string(ReduceOp op);

/// The scalar op that folds one more element into a reduction.
ScalarOp combiner(ReduceOp op);

/// The definition of the ops that give floats, from `neg` to `pow`. Unary ones ignore `y`.
double float_arithmetic(ScalarOp op, double x, double y);

/// The definition of each op, in f64 or in exact integers. `result` is the type of the result.
/// `source`, that of the operand, matters only to a cast from u64, which wraps and not saturates.
Number evaluate(ScalarOp op, DType result, std::span<const Number> operands,
                DType source = DType::f64);

}  // namespace warploom::ir
