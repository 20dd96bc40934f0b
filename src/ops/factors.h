#pragma once

// What the decompositions and the solvers share.

#include "ir/decomposition.h"
#include "ops/helpers.h"

namespace warploom::ops {

using Method = ir::Decomposition::Kind;

/// Refuses what is not [..., m, n], or [..., n, n].
void check_matrix(std::string_view op, const Tensor& a);
void check_square(std::string_view op, const Tensor& a);

/// The results of the routine, in f64, for operands that have the same leading axes.
std::vector<Tensor> decompose(const ir::Decomposition& op, std::vector<Tensor> operands);

/// The type of a result that is worked out from values of `dtype`.
inline DType float_type(DType dtype) { return is_float(dtype) ? dtype : DType::f32; }

inline Tensor transposed(const Tensor& a, bool wanted = true) {
  return wanted ? swap_axes(a, -1, -2) : a;
}

}  // namespace warploom::ops
