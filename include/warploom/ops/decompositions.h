#pragma once

// Factors of matrices [..., m, n], and what follows from them. Below, k is min(m, n).
//
// They are worked out on the CPU, in f64, and rounded to the operand's type. Where there is no
// result, as for a matrix that is not positive definite or not finite, that matrix gives NaN.

#include <optional>

#include "warploom/ops.h"
#include "warploom/ops/complex.h"

namespace warploom {

/// The lower L with a = L L^T, from the lower triangle of a; or the upper U with a = U^T U, from
/// the upper one.
Tensor cholesky(const Tensor& a, bool upper = false);

/// a = q r
struct Qr {
  Tensor q;  ///< [..., m, k], with orthonormal columns.
  Tensor r;  ///< [..., k, n], upper triangular.
};

/// With `full_matrices`, k is m.
Qr qr(const Tensor& a, bool full_matrices = false);

/// Row i of lower * upper is row rows[i] of a.
struct Lu {
  Tensor rows;   ///< i64 [..., m]
  Tensor lower;  ///< [..., m, k], with ones on its diagonal.
  Tensor upper;  ///< [..., k, n]
};

Lu lu(const Tensor& a);

/// Column i of the vectors has length 1, and belongs to value i.
template <typename Numbers>
struct Eigenpairs {
  Numbers values, vectors;
};

/// Of a symmetric matrix, of which one triangle is read. The values rise.
Eigenpairs<Tensor> eigh(const Tensor& a, bool upper = false);
Tensor eigvalsh(const Tensor& a, bool upper = false);
/// Of any real square matrix, in no particular order.
Eigenpairs<Complex> eig(const Tensor& a);
Complex eigvals(const Tensor& a);

/// a = u diag(s) vt
struct Svd {
  Tensor u;   ///< [..., m, k]
  Tensor s;   ///< [..., k], falling.
  Tensor vt;  ///< [..., k, n]
};

/// With `full_matrices`, u and vt are square.
Svd svd(const Tensor& a, bool full_matrices = false);
Tensor svdvals(const Tensor& a);

/// x such that a x = b, for b [..., n, columns]. One triangle of a is read.
Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper = false);
Tensor triangular_inverse(const Tensor& a, bool upper = false);
/// The inverse of the matrix whose Cholesky factor this is.
Tensor cholesky_inverse(const Tensor& factor, bool upper = false);

/// The pseudo-inverse. Singular values up to `cutoff` times the largest count as zero. By default
/// that is max(m, n) times the epsilon of f32, or of f64 for that type.
Tensor pinv(const Tensor& a, std::optional<double> cutoff = {});

/// The determinant is sign * exp(log_abs). For a singular matrix they are 0 and -inf.
struct LogDeterminant {
  Tensor sign, log_abs;
};

LogDeterminant slogdet(const Tensor& a);

/// NumPy's orders "fro", "nuc", 2, -2, 1, -1, inf and -inf.
enum class MatrixNorm {
  frobenius,
  nuclear,
  max_singular,
  min_singular,
  max_column,
  min_column,
  max_row,
  min_row,
};

Tensor matrix_norm(const Tensor& a, MatrixNorm norm = MatrixNorm::frobenius);

}  // namespace warploom
