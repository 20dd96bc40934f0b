#include "backends/cuda/expr_writer.h"
#include "backends/cuda/generators.h"
#include "backends/gpu_common/region_grid.h"

namespace warploom::cuda {
namespace {

// Up to here a region's time is that of its launch.
constexpr std::int64_t small_elements = 8192;

/// Vectors gain a small region nothing, and each remainder of a size would need its own kernel.
int lanes_of_region(const compile::Expr& expr) {
  const bool is_small = !expr.has_reductions() && expr.rows * expr.cols <= small_elements;
  return expr.cols.varies() && is_small ? 1 : lanes_for(expr);
}

std::string write_vector(const compile::Expr& expr, int lanes, GeneratedKernel& kernel) {
  const std::string place = fmt::format(R"(const Index r = thread / {0}, c = thread % {0} * {1};
constexpr bool active = true;
if (r >= args.rows) return;
)",
                                        kernel.size(expr.cols / lanes), lanes);
  return place + ExprWriter(expr, lanes, kernel).columns();
}

std::string write_row(const compile::Expr& expr, int lanes, std::int64_t team,
                      GeneratedKernel& kernel) {
  // Threads past the last row repeat it without storing, since all must meet at the barriers.
  return fmt::format(R"(const bool active = thread / {0} < args.rows;
const Index r = active ? thread / {0} : args.rows - 1, member = thread % {0};
{1})",
                     team, ExprWriter(expr, lanes, kernel).row(team));
}

}  // namespace

GeneratedKernel generate_region(const compile::Expr& expr, const Surroundings& surroundings) {
  const int lanes = lanes_of_region(expr);
  const gpu::RegionGrid grid = gpu::grid_of(expr, lanes, surroundings.gpu.multiprocessors());
  GeneratedKernel kernel{.name = "region",
                         .rows = expr.rows,
                         .blocks = grid.groups,
                         .threads = static_cast<int>(grid.threads)};
  kernel.source = fmt::format(R"(using Index = {0};
extern "C" __global__ __launch_bounds__({1}) void region(const __grid_constant__ Args args) {{
const StepOrder order(args);
order.wait_for_earlier_steps();
const Index thread = Index(blockIdx.x) * {1} + threadIdx.x;
{2}}}
)",
                              index_type(expr), grid.threads,
                              expr.has_reductions() ? write_row(expr, lanes, grid.team, kernel)
                                                    : write_vector(expr, lanes, kernel));
  return kernel;
}

}  // namespace warploom::cuda
