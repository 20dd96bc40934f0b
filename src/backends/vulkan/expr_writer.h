#pragma once

#include <string>

#include "backends/gpu_common/expr_writer.h"
#include "backends/vulkan/shader_writer.h"

namespace warploom::vulkan {

/// The consecutive columns that one thread takes at a time: 4 where vector accesses pay, else 1.
int lanes_for(const compile::Expr& expr);

/// The dialect of GLSL, in which an expression becomes a function. A store with no storage goes to
/// `staged`, an array of vec4, and needs four lanes.
class ExprWriter final : private gpu::ExprWriter {
 public:
  ExprWriter(const compile::Expr& expr, int lanes, ShaderWriter& out);

  /// Defines NAME(r, c) for the columns from c on, of an expression with no reductions. With
  /// `parts`, it takes the matmul's results for each too.
  void define_columns(std::string_view name, int parts = 0);

  /// Defines NAME(r, member, stores) for a whole row, shared by a team of threads. The whole
  /// workgroup must call it, and those with no row of their own repeat one without storing.
  void define_row(std::string_view name, std::int64_t team);

 private:
  std::string size(const Dim& dim, std::string_view type) override;
  std::string load(const compile::Instr& instr, Lane lane) override;
  std::string iota(const compile::Access& access, Lane lane) override;
  std::string converted(int index, Lane lane, DType dtype) const override;
  void each_lane(const std::function<std::string(Lane)>& statement) override;
  void define_lanes(int index) override;
  void write_store(const compile::Store& store) override;
  std::string begin_loop(const Dim& extent, const Dim& trips) override;
  void combine_across(int index, std::int64_t team) override;

  /// `count` is 1 or 4.
  std::string load(const compile::Instr& instr, Lane lane, int count);

  ShaderWriter& out_;
};

}  // namespace warploom::vulkan
