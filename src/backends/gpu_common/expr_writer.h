#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "backends/gpu_common/source_text.h"

namespace warploom::gpu {

/// Writes a fused expression as statements for a thread that takes `lanes` consecutive columns at a
/// time. They use the type `Index` and the variables `r` (the row), `c` (the first column) and
/// `member` (this thread's place in the team that shares a row). A backend adds its dialect.
class ExprWriter {
 public:
  virtual ~ExprWriter() = default;

 protected:
  /// A number, or the variable of a loop over the lanes.
  using Lane = std::string_view;

  struct Dialect {
    std::string_view in_range;        ///< The function that checks an index, and reports a bad one.
    std::string_view subscript_type;  ///< Of the product of a run-time index and its stride.
    bool indexes_lanes = true;        ///< Otherwise there is one lane, and values are scalars.
  };

  static constexpr std::int64_t max_unrolled_trips = 4;

  ExprWriter(const compile::Expr& expr, int lanes, Dialect dialect)
      : expr_(expr), lanes_(lanes), dialect_(dialect), in_scope_(expr.instrs.size()) {}

  const compile::Expr& expr() const { return expr_; }
  int lanes() const { return lanes_; }

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    code_ += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }
  /// The lines so far.
  std::string take_code() { return std::exchange(code_, {}); }

  /// Defines an instruction's variable, after those that it needs, unless it is in scope.
  void define(int index);
  /// For a value that the dialect has defined in a way of its own.
  void mark_defined(int index) { in_scope_[index] = true; }
  /// The stores of the columns from `c` on.
  void write_stores();
  /// Every reduction of a row. Each thread of the team gets the results.
  void write_reductions(std::int64_t team);
  /// The stores of a whole row, after its reductions.
  void write_row_stores(std::int64_t team);
  /// A loop over this thread's share of `extent` columns.
  void column_loop(const Dim& extent, std::int64_t team, const std::function<void()>& body);

  bool is_uniform(int index) const { return expr_.instrs[index].width == 1; }
  bool is_scalar(int index) const { return !dialect_.indexes_lanes || is_uniform(index); }
  /// Whether the run-time indices of an access keep aligned vectors of `length` together.
  bool subscripts_keep_vectors(const compile::Access& access, std::int64_t length) const;
  static std::string_view combiner_of(const compile::Instr& reduction);

  std::string formula(const compile::Instr& instr, Lane lane);
  /// From the first element of the access's view. Its run-time indices are those of `lane`.
  std::string offset(const compile::Access& access, std::string_view column, Lane lane);
  std::string offset(const compile::Access& access, Lane lane);
  std::string bounds_check(const compile::Access& access, Lane lane);
  virtual std::string value(int index, Lane lane) const;

 private:
  // ---- What each dialect says in its own way ----

  /// A literal of this type, or an argument of the kernel if the size varies.
  virtual std::string size(const Dim& dim, std::string_view type) = 0;
  /// Zero where an index is out of range.
  virtual std::string load(const compile::Instr& instr, Lane lane) = 0;
  virtual std::string iota(const compile::Access& access, Lane lane) = 0;
  /// A value as `dtype` holds it.
  virtual std::string converted(int index, Lane lane, DType dtype) const = 0;

  /// Writes a statement that is run for each lane.
  virtual void each_lane(const std::function<std::string(Lane)>& statement) = 0;
  /// Defines the variable of an instruction that is not scalar.
  virtual void define_lanes(int index) = 0;
  virtual void write_store(const compile::Store& store) = 0;
  /// What stands before a loop over `extent` columns, to unroll it.
  virtual std::string begin_loop(const Dim& extent, const Dim& trips) = 0;
  /// Replaces each thread's partial result of a reduction by that of its team.
  virtual void combine_across(int index, std::int64_t team) = 0;

  void define_uniforms(int before);

  const compile::Expr& expr_;
  int lanes_;
  Dialect dialect_;
  std::vector<bool> in_scope_;
  std::string code_;
};

}  // namespace warploom::gpu
