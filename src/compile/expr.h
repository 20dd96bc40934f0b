#pragma once

// Building and rearranging fused expressions.

#include <functional>
#include <optional>

#include "compile/kernel.h"

namespace warploom::compile {

bool same_instr(const Instr& a, const Instr& b);

/// Calls `visit` with each index of an earlier instruction that `instr` holds.
void for_each_operand(Instr& instr, const std::function<void(int&)>& visit);

/// The same for the indices that the stores hold.
void for_each_stored_value(Expr& expr, const std::function<void(int&)>& visit);

/// What a reduction starts from.
ir::Number neutral_element(const Instr& reduction);

/// Whether every offset that `view` reaches along its outer axes is a multiple of `count`, and its
/// last axis is made of contiguous groups of `count` elements.
bool moves_in_vectors(const View& view, std::int64_t count);

/// The most columns that a row's stores or reductions span. Lengths that vary count as one of a
/// few, so that they share kernels.
std::int64_t typical_row_length(const Expr& expr);

/// Loads and iotas.
bool has_access(const Instr& instr);

/// Merges equal instructions, drops unused ones, and sets every width.
Expr tidy(Expr expr);

/// Applies `change` to the layout of every access. The expression must have no reductions.
std::optional<Expr> relayout(Expr expr,
                             const std::function<std::optional<Layout>(const Layout&)>& change);

/// The same elements in the same order, as `rows` by `cols`.
std::optional<Expr> with_domain(const Expr& expr, const Dim& rows, const Dim& cols);

/// The epilogue that stores a matmul's result, unchanged, in the 2-D `destination`.
Expr plain_epilogue(const View& destination);

/// An epilogue of the form that matmul libraries have: result + bias[column] + residual[row,
/// column].
struct AffineEpilogue {
  std::optional<View> bias;
  std::optional<View> residual;
  View destination;
};

std::optional<AffineEpilogue> match_affine(const Expr& epilogue);

}  // namespace warploom::compile
