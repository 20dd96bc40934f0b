#pragma once

#include <cstdint>
#include <span>

#include "ir/routine.h"

namespace warploom::ir {

/// Factors each matrix of [batch, m, n]. Operands and results are f64, and all have the batch axis.
/// Below, k is min(m, n).
struct Decomposition final : Routine {
  enum class Kind {
    cholesky,    ///< L [n, n], from the lower triangle.
    qr,          ///< Q [m, k] and R [k, n].
    lu,          ///< L and U in one [m, n], the order [m] of the rows, and that order's sign [].
    eigh,        ///< Values [n] and vectors [n, n], from the lower triangle.
    eig,         ///< Complex values [n, 2] and vectors [n, n, 2].
    svd,         ///< Values [k], U [m, k] and V^T [k, n].
    solve_lower  ///< From the lower triangle, and a second operand [n, columns]: the same shape.
  };

  /// `full` makes Q, U and V square. `none` leaves only the values of eigh, eig and svd.
  enum class Vectors { none, reduced, full };

  explicit Decomposition(Kind kind, Vectors vectors = Vectors::reduced)
      : kind(kind), vectors(vectors) {}

  std::string_view name() const override;
  std::string attributes() const override;
  Types infer(Inputs inputs) const override;
  std::vector<Tensor> of_empty(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const override;

  /// One item of the batch, whose matrix has m rows. Results that do not exist are NaN.
  void apply(std::int64_t m, std::span<const std::span<const double>> operands,
             std::span<const std::span<double>> results) const;

  Kind kind;
  Vectors vectors;
};

}  // namespace warploom::ir
