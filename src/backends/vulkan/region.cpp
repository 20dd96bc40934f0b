#include <algorithm>
#include <bit>

#include "backends/vulkan/expr_writer.h"
#include "backends/vulkan/generators.h"
#include "base/arithmetic.h"
#include "compile/expr.h"

namespace warploom::vulkan {
namespace {

constexpr std::int64_t group_threads = 256;
constexpr std::int64_t max_team = 1024;
// Vulkan does not say how many cores a GPU has. So many rows fill a large one.
constexpr std::int64_t plenty_of_rows = 128;

/// A thread for each vector of columns.
Shader generate_elementwise(const compile::Expr& expr, const Surroundings& surroundings) {
  const int lanes = lanes_for(expr);
  const Dim vectors = expr.cols / lanes;
  ShaderWriter out(surroundings, group_threads);
  out.reach(expr.rows * expr.cols);
  ExprWriter(expr, lanes, out).define_columns("compute");
  out.line(R"(void run() {{
const Index index = Index(group) * threads + thread;
if (index / {0} < Index(args.rows)) compute(index / {0}, index % {0} * {1});
}})",
           out.size(vectors), lanes);
  return out.finish(ceil_div(expr.rows * vectors, group_threads), expr.rows);
}

/// A team of threads for each row.
Shader generate_rowwise(const compile::Expr& expr, const Surroundings& surroundings) {
  const Limits& limits = surroundings.limits;
  const int lanes = lanes_for(expr);
  const std::int64_t longest = typical_row_length(expr);
  // With rows enough to fill the device, fewer threads spend less on combining their results.
  const int trips = expr.rows.varies() || expr.rows >= plenty_of_rows || limits.is_software ? 4 : 1;
  const auto team = static_cast<std::int64_t>(
      std::min(std::bit_ceil<std::uint64_t>(ceil_div(longest, lanes * trips)),
               std::bit_floor<std::uint64_t>(std::min(max_team, limits.threads))));
  const std::int64_t threads = std::max(team, group_threads / 2);
  ShaderWriter out(surroundings, threads);
  ExprWriter(expr, lanes, out).define_row("compute", team);
  out.line(R"(void run() {{
const Index r = Index(group) * (threads / {0}) + thread / {0};
compute(min(r, Index(args.rows) - 1), thread % {0}, r < Index(args.rows));
}})",
           team);
  return out.finish(ceil_div(expr.rows, threads / team), expr.rows);
}

}  // namespace

Shader generate_region(const compile::Expr& expr, const Surroundings& surroundings) {
  return expr.has_reductions() ? generate_rowwise(expr, surroundings)
                               : generate_elementwise(expr, surroundings);
}

}  // namespace warploom::vulkan
