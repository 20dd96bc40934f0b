#pragma once

#include <string>
#include <vector>

#include "backends/vulkan/shader_writer.h"

namespace warploom::vulkan {

/// The consecutive columns that one thread takes at a time: 4 where vector accesses pay, else 1.
int lanes_for(const compile::Expr& expr);

/// Writes a fused expression as GLSL functions. A store with no storage goes to `staged`, an array
/// of vec4, and needs four lanes.
class ExprWriter {
 public:
  ExprWriter(const compile::Expr& expr, int lanes, ShaderWriter& out)
      : expr_(expr), lanes_(lanes), out_(out), in_scope_(expr.instrs.size()) {}

  /// Defines NAME(r, c) for the columns from c on, of an expression with no reductions. With
  /// `parts`, it takes the matmul's results for each too.
  void define_columns(std::string_view name, int parts = 0);

  /// Defines NAME(r, member, stores) for a whole row, shared by a team of threads. The whole
  /// workgroup must call it, and those with no row of their own repeat one without storing.
  void define_row(std::string_view name, std::int64_t team);

 private:
  /// Defines an instruction's variable, after those that it needs, unless it is in scope.
  void define(int index);
  void define_uniforms(int before);
  void write_reduction(int index, std::int64_t team);
  void write_stores();
  void write_store(const compile::Store& store);
  /// A loop over this thread's share of `extent` columns.
  template <typename Body>
  void column_loop(const Dim& extent, std::int64_t team, const Body& body);

  bool is_scalar(int index) const { return lanes_ == 1 || expr_.instrs[index].width == 1; }
  std::string value(int index, int lane) const;
  /// The value as `dtype` holds it.
  std::string converted(int index, int lane, DType dtype) const;
  std::string formula(const compile::Instr& instr, int lane);
  std::string guarded_load(const compile::Instr& instr, int lane, int count);
  std::string offset(const compile::Access& access, int lane) const;
  std::string bounds_check(const compile::Access& access, int lane) const;

  const compile::Expr& expr_;
  int lanes_;
  ShaderWriter& out_;
  std::vector<bool> in_scope_;
};

}  // namespace warploom::vulkan
