#pragma once

// Tile loops for what has no vector form: 64-bit integers and floats, and f32's rarer functions.

#include "backends/cpu/simd/loops.h"

namespace warploom::cpu {

/// mod or pow. The C library reduces large arguments exactly.
MapLoop library_loop(ir::ScalarOp op);

/// `op` on integers, wrapping on overflow. Booleans are floats, and the loop for `cast` copies.
MapLoop integer_loop(ir::ScalarOp op);

/// `op` on u64 and on f64, likewise.
MapLoop u64_loop(ir::ScalarOp op);
MapLoop f64_loop(ir::ScalarOp op);

/// Casts f32, f64, i64 or u64 values to `dtype`; to a 16-bit float, only as far as f32.
MapLoop cast_loop(DType from, DType dtype);

/// These fold `count` values, at least one.
std::int64_t reduce_integers(ir::ReduceOp op, const std::int64_t* values, std::int64_t count);
std::uint64_t reduce_u64(ir::ReduceOp op, const std::uint64_t* values, std::int64_t count);
double reduce_f64(ir::ReduceOp op, const double* values, std::int64_t count);

}  // namespace warploom::cpu
