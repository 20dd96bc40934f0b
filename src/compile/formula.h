#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "compile/kernel.h"

namespace warploom::compile {

/// A tensor that has not been computed yet: an expression over loads whose layouts have its shape.
/// A view of a formula changes only those layouts, and elementwise ops only add instructions, so a
/// chain of both costs one kernel when it is finally stored.
///
/// An operation returns nothing where it cannot be expressed, or would repeat a reduction. The
/// operand must then be stored first.
class Formula {
 public:
  using LayoutChange = std::function<std::optional<Layout>(const Layout&)>;

  /// A run-time index of a store.
  struct Index {
    const Formula* values;
    Dim stride;
    Dim limit;
  };

  static Formula load(const View& view);
  static Formula literal(const TensorSpec& type, ir::Number value);
  static Formula iota(const Dim& count, const Dim& first);

  /// Operands with reductions must agree in reduction_count().
  static Formula apply(ir::ScalarOp op, DType result, std::span<const Formula> operands);

  /// The elements of `table` at `indices`, which have no reductions, along a simple axis.
  static Formula take(const View& table, int axis, const Formula& indices);

  std::optional<Formula> viewed(const LayoutChange& change) const;
  std::optional<Formula> reduced(ir::ReduceOp op) const;

  /// A region that writes the formula to `destination`. The indices have the formula's shape and no
  /// reductions.
  Expr stored(const View& destination, std::span<const Index> indices = {}) const;

  const Dims& dims() const { return shape_; }
  DType dtype() const { return terms_[root_].instr.dtype; }
  std::size_t length() const { return terms_.size(); }

  /// Present if the formula is nothing but a load.
  std::optional<View> as_view() const;

  /// The same with one place along each axis that no element depends on.
  Formula without_repeats() const;

  bool has_reductions() const;
  /// How often each reduction would be computed; 0 if there is none.
  Dim reduction_count() const;

  /// The most terms that one of them has, at the example sizes.
  std::int64_t longest_reduction() const;

  /// Whether computing an element twice costs more than loading it.
  bool is_costly() const;

 private:
  struct Term {
    Instr instr;
    /// For an access under a reduction, the axis being reduced, which views leave alone.
    std::optional<Axis> reduced_axis;
  };

  Formula(Dims shape, Instr leaf) : shape_(std::move(shape)), terms_{{std::move(leaf), {}}} {}

  int add(Term term);
  /// Adds another formula's terms, and returns the index of its root.
  int include(const Formula& other);
  /// The first of the trailing axes along which no reduction varies.
  int first_uniform_axis() const;
  /// The first of the axes that become a region's columns.
  int first_column_axis(const Layout& destination) const;

  Dims shape_;
  std::vector<Term> terms_;
  int root_ = 0;
};

}  // namespace warploom::compile
