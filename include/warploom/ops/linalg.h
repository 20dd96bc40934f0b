#pragma once

// Products and matrices. A matrix is the last two axes. Diagonal k is k places above the main one.

#include <cstdint>
#include <string_view>
#include <vector>

#include "warploom/ops.h"

namespace warploom {

/// As in NumPy. Operands are multiplied from left to right, each pair as one matmul.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);
/// Sums the products over each pair of axes. The other axes of `a`, then those of `b`, remain.
Tensor tensordot(const Tensor& a, const Tensor& b, const std::vector<int>& a_axes,
                 const std::vector<int>& b_axes);
/// Over the last axes.
Tensor inner(const Tensor& a, const Tensor& b);
/// The sum of a * b along an axis.
Tensor vecdot(const Tensor& a, const Tensor& b, int axis = -1);
/// a [..., first] and b [..., second] by weight [out, first, second], plus bias [out].
Tensor bilinear(const Tensor& a, const Tensor& b, const Tensor& weight, const Tensor& bias = {});
/// Of the flattened operands.
Tensor outer(const Tensor& a, const Tensor& b);
Tensor kron(const Tensor& a, const Tensor& b);
/// Of vectors [..., 3].
Tensor cross(const Tensor& a, const Tensor& b);
/// The orthonormal Walsh-Hadamard transform of the last axis, whose size is a power of two.
Tensor hadamard_transform(const Tensor& x);

/// Ones on diagonal k; for `tri`, also below it.
Tensor eye(const Dim& rows, const Dim& columns, const Operand& k = 0, DType dtype = DType::f32);
Tensor tri(const Dim& rows, const Dim& columns, const Operand& k = 0, DType dtype = DType::f32);
/// Zeros above, or below, diagonal k.
Tensor tril(const Tensor& x, const Operand& k = 0);
Tensor triu(const Tensor& x, const Operand& k = 0);
Tensor diagonal(const Tensor& x, std::int64_t k = 0);
Tensor trace(const Tensor& x, std::int64_t k = 0);
/// The matrices with x [..., n] on diagonal k.
Tensor diag(const Tensor& x, std::int64_t k = 0);

// Matrices of up to 16 rows stay on the device. For more, or a named size, these use `lu`, on the
// CPU. A singular matrix has the determinant 0, and no finite inverse.
Tensor det(const Tensor& a);
Tensor inverse(const Tensor& a);
/// x such that a x = b, for a [..., n, n] and b [..., n, m].
Tensor solve(const Tensor& a, const Tensor& b);

}  // namespace warploom
