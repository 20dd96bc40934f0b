#pragma once

// The loops run along a region's columns, so those should be what lies side by side in memory.

#include <cstdint>

#include "compile/kernel.h"

namespace warploom::cpu {

/// How many neighbouring rows would make better columns than `expr` has, or 0 if none would. It
/// divides the number of rows.
std::int64_t adjacent_rows(const compile::Expr& expr);

/// The same rows in another order, if that makes neighbours of some that are adjacent in memory.
compile::Expr with_adjacent_rows_last(const compile::Expr& expr);

/// [outer * adjacent, cols] as [outer * cols, adjacent]. Each access must have `cols` columns or be
/// uniform in a row, and there must be no reductions.
compile::Expr turned(compile::Expr expr, std::int64_t adjacent);

/// The same work, over the rows and columns that suit its accesses. Only reductions tell the two
/// apart, so an expression that has any stays as it is.
compile::Expr with_best_domain(const compile::Expr& expr);

}  // namespace warploom::cpu
