// The only file that includes Eigen, which is slow to compile.

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/decomposition.h"

namespace warploom::ir {
namespace {

using Eigen::Index;
using Matrix = Eigen::MatrixXd;
using Vectors = Decomposition::Vectors;
using Results = std::span<const std::span<double>>;

template <typename Scalar = double>
using Rows = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Matrix loaded(std::span<const double> values, Index rows) {
  return Eigen::Map<const Rows<>>(values.data(), rows, std::ssize(values) / rows);
}

template <typename Values>
void store(std::span<double> result, const Values& values) {
  using Scalar = Values::Scalar;
  Eigen::Map<Rows<Scalar>>(reinterpret_cast<Scalar*>(result.data()), values.rows(), values.cols()) =
      values;
}

// Each of these is false if there is no result.

bool cholesky(const Matrix& lower, Results results) {
  const Eigen::LLT<Matrix> factors(lower);
  store(results[0], Matrix(factors.matrixL()));
  return factors.info() == Eigen::Success;
}

bool qr(const Matrix& a, Vectors vectors, Results results) {
  const Eigen::HouseholderQR<Matrix> factors(a);
  const Index kept = vectors == Vectors::full ? a.rows() : std::min(a.rows(), a.cols());
  store(results[0], Matrix(factors.householderQ() * Matrix::Identity(a.rows(), kept)));
  store(results[1], Matrix(factors.matrixQR().topRows(kept).triangularView<Eigen::Upper>()));
  return true;
}

// Eigen pivots by rows only in a square matrix.
bool lu(Matrix a, Results results) {
  const std::span<double> order = results[1];
  double& sign = results[2][0] = 1;
  std::iota(order.begin(), order.end(), 0.0);
  for (Index k = 0; k < std::min(a.rows(), a.cols()); ++k) {
    const Index below = a.rows() - k - 1, right = a.cols() - k - 1;
    Index best = 0;
    if (a.col(k).tail(below + 1).cwiseAbs().maxCoeff(&best) == 0) continue;
    if (best != 0) {
      a.row(k).swap(a.row(k + best));
      std::swap(order[k], order[k + best]);
      sign = -sign;
    }
    a.col(k).tail(below) /= a(k, k);
    a.bottomRightCorner(below, right).noalias() -= a.col(k).tail(below) * a.row(k).tail(right);
  }
  store(results[0], a);
  return true;
}

bool eigh(const Matrix& lower, Vectors vectors, Results results) {
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(
      lower, vectors == Vectors::none ? Eigen::EigenvaluesOnly : Eigen::ComputeEigenvectors);
  if (solver.info() != Eigen::Success) return false;
  store(results[0], solver.eigenvalues());
  if (vectors != Vectors::none) store(results[1], solver.eigenvectors());
  return true;
}

bool eig(const Matrix& a, Vectors vectors, Results results) {
  const Eigen::EigenSolver<Matrix> solver(a, vectors != Vectors::none);
  if (solver.info() != Eigen::Success) return false;
  store(results[0], solver.eigenvalues());
  if (vectors != Vectors::none) store(results[1], solver.eigenvectors());
  return true;
}

bool svd(const Matrix& a, Vectors vectors, Results results) {
  const int wanted = vectors == Vectors::none   ? 0
                     : vectors == Vectors::full ? Eigen::ComputeFullU | Eigen::ComputeFullV
                                                : Eigen::ComputeThinU | Eigen::ComputeThinV;
  const Eigen::JacobiSVD<Matrix, Eigen::HouseholderQRPreconditioner> factors(a, wanted);
  store(results[0], factors.singularValues());
  if (vectors == Vectors::none) return true;
  store(results[1], factors.matrixU());
  store(results[2], factors.matrixV().transpose());
  return true;
}

bool solve_lower(const Matrix& lower, const Matrix& b, Results results) {
  store(results[0], Matrix(lower.triangularView<Eigen::Lower>().solve(b)));
  return true;
}

}  // namespace

void Decomposition::apply(std::int64_t m, std::span<const std::span<const double>> operands,
                          Results results) const {
  Matrix a = loaded(operands[0], m);
  if (kind == Kind::cholesky || kind == Kind::eigh) {
    a.triangularView<Eigen::StrictlyUpper>().setZero();
  }
  // The methods that iterate need finite values.
  const auto succeeds = [&] {
    switch (kind) {
      case Kind::cholesky: return a.allFinite() && cholesky(a, results);
      case Kind::qr: return qr(a, vectors, results);
      case Kind::lu: return lu(a, results);
      case Kind::eigh: return a.allFinite() && eigh(a, vectors, results);
      case Kind::eig: return a.allFinite() && eig(a, vectors, results);
      case Kind::svd: return a.allFinite() && svd(a, vectors, results);
      case Kind::solve_lower: break;
    }
    return solve_lower(a, loaded(operands[1], m), results);
  };
  if (succeeds()) return;
  for (const std::span<double> result : results) {
    std::ranges::fill(result, std::numeric_limits<double>::quiet_NaN());
  }
}

}  // namespace warploom::ir
