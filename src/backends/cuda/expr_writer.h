#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "backends/cuda/generated_kernel.h"

namespace warploom::cuda {

/// A float as an expression that keeps every bit.
std::string float_literal(float value);

/// "i32" if every offset and index of the expression fits in it, else "i64".
std::string_view index_type(const compile::Expr& expr);

/// The most consecutive columns, up to 8, that one thread can take at a time.
int lanes_for(const compile::Expr& expr);

/// Writes a fused expression as CUDA statements. They use the type `Index` and the variables
/// `args`, `r` (the row) and `active` (whether to store). A store with no storage goes to `staged`.
class ExprWriter {
 public:
  /// A thread computes `lanes` consecutive columns at a time. Its arguments are added to `kernel`.
  ExprWriter(const compile::Expr& expr, int lanes, GeneratedKernel& kernel);

  /// For the columns from `c` on, of an expression with no reductions.
  std::string columns();

  /// Like columns(), as the body of a function that only loads. It returns a closure that takes the
  /// matmul's `results[part][lane]` and does the rest. Calls whose `c` differ only by their
  /// constant `shift` share their address registers.
  std::string epilogue();

  /// Asks L2 for what differs from row to row, at column `c`.
  std::string prefetches();

  /// For a whole row, shared by `threads` threads, among which this is number `member`.
  std::string row(int threads);

 private:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    code_ += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  /// Defines an instruction's variable, after those that it needs, unless it is in scope.
  void define(int index);
  bool define_vector_load(int index);
  void define_uniforms(int before);
  void write_stores();
  void write_reduction(int index, int threads);
  void preload(int threads);
  /// A loop over this thread's share of `extent` columns.
  template <typename Body>
  void column_loop(const Dim& extent, int threads, const Body& body);

  bool is_uniform(int index) const { return expr_.instrs[index].width == 1; }
  bool depends_on_results(int index) const;
  bool subscripts_keep_vectors(const compile::Access& access, std::int64_t length) const;
  /// An instruction's value in lane `j`.
  std::string value(int index) const;
  std::string formula(const compile::Instr& instr);
  /// A Vector of `count` consecutive stored elements.
  std::string elements(const compile::Access& access, std::string_view count,
                       std::string_view column);
  std::string pointer(const compile::View& view);
  std::string address(const compile::Access& access, std::string_view column);
  std::string axis_offset(const compile::Axis& axis, std::string_view index);
  std::string offset(const compile::Access& access, std::string_view column);
  std::string bounds_check(const compile::Access& access);

  const compile::Expr& expr_;
  int lanes_;
  bool is_epilogue_ = false;
  GeneratedKernel& kernel_;
  std::vector<bool> in_scope_;
  std::vector<bool> preloaded_;
  std::string code_;
};

}  // namespace warploom::cuda
