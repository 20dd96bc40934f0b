#include <algorithm>

#include "backends/gpu_common/region_grid.h"
#include "backends/vulkan/expr_writer.h"
#include "backends/vulkan/generators.h"

namespace warploom::vulkan {
namespace {

constexpr std::int64_t max_team = 1024;
// Vulkan does not say how many cores a GPU has. So many rows fill a large one.
constexpr std::int64_t plenty_of_rows = 128;

void write_vector(const compile::Expr& expr, int lanes, ShaderWriter& out) {
  out.reach(expr.rows * expr.cols);
  ExprWriter(expr, lanes, out).define_columns("compute");
  out.line(R"(void run() {{
const Index index = Index(group) * threads + thread;
if (index / {0} < Index(args.rows)) compute(index / {0}, index % {0} * {1});
}})",
           out.size(expr.cols / lanes), lanes);
}

void write_row(const compile::Expr& expr, int lanes, std::int64_t team, ShaderWriter& out) {
  ExprWriter(expr, lanes, out).define_row("compute", team);
  out.line(R"(void run() {{
const Index r = Index(group) * (threads / {0}) + thread / {0};
compute(min(r, Index(args.rows) - 1), thread % {0}, r < Index(args.rows));
}})",
           team);
}

}  // namespace

Shader generate_region(const compile::Expr& expr, const Surroundings& surroundings) {
  const Limits& limits = surroundings.limits;
  const int lanes = lanes_for(expr);
  const gpu::RegionGrid grid = gpu::grid_of(expr, lanes, limits.is_software ? 0 : plenty_of_rows,
                                            std::min(max_team, limits.threads));
  ShaderWriter out(surroundings, grid.threads);
  if (expr.has_reductions()) {
    write_row(expr, lanes, grid.team, out);
  } else {
    write_vector(expr, lanes, out);
  }
  return out.finish(grid.groups, expr.rows);
}

}  // namespace warploom::vulkan
