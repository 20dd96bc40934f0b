#pragma once

// Tile loops for what has no vector form: 64-bit integers, and the floats' rarer functions.

#include "backends/cpu/simd/loops.h"

namespace warploom::cpu {

/// sin, cos, mod or pow. The C library reduces large arguments exactly.
MapLoop library_loop(ir::ScalarOp op);

/// `op` on integers, wrapping on overflow. Booleans are floats, and the loop for `cast` copies.
MapLoop integer_loop(ir::ScalarOp op);

/// Casts an integer to `dtype`; to a 16-bit float, only as far as f32.
MapLoop cast_from_integer_loop(DType dtype);

/// Casts a float to a boolean or integer `dtype`.
MapLoop cast_from_float_loop(DType dtype);

/// Folds `count` values, at least one.
std::int64_t reduce_integers(ir::ReduceOp op, const std::int64_t* values, std::int64_t count);

}  // namespace warploom::cpu
