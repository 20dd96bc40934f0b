#include <algorithm>
#include <bit>

#include "backends/cuda/expr_writer.h"
#include "backends/cuda/generators.h"
#include "base/arithmetic.h"
#include "compile/expr.h"

namespace warploom::cuda {
namespace {

constexpr int block_threads = 256;
constexpr int max_row_threads = 1024;

std::string entry_point(const compile::Expr& expr, int threads, const std::string& body) {
  return fmt::format(R"(using Index = {};
extern "C" __global__ __launch_bounds__({}) void region(const __grid_constant__ Args args) {{
const StepOrder order(args);
order.wait_for_earlier_steps();
const Index thread = Index(blockIdx.x) * {} + threadIdx.x;
{}}}
)",
                     index_type(expr), threads, threads, body);
}

/// A thread for each vector of columns.
GeneratedKernel generate_elementwise(const compile::Expr& expr) {
  const int lanes = lanes_for(expr);
  const Dim vectors = expr.cols / lanes;
  GeneratedKernel kernel{.name = "region",
                         .rows = expr.rows,
                         .blocks = ceil_div(expr.rows * vectors, block_threads),
                         .threads = block_threads};
  const std::string place = fmt::format(R"(const Index r = thread / {0}, c = thread % {0} * {1};
constexpr bool active = true;
if (r >= args.rows) return;
)",
                                        kernel.size(vectors), lanes);
  kernel.source =
      entry_point(expr, block_threads, place + ExprWriter(expr, lanes, kernel).columns());
  return kernel;
}

/// A group of threads for each row.
GeneratedKernel generate_rowwise(const compile::Expr& expr, const Gpu& gpu) {
  const int lanes = lanes_for(expr);
  const std::int64_t longest = typical_row_length(expr);
  // With rows enough to fill the GPU, fewer threads spend less on combining their partial results.
  const int trips = expr.rows.varies() || expr.rows >= gpu.multiprocessors() ? 4 : 1;
  const auto row_threads = static_cast<int>(std::bit_ceil<std::uint64_t>(
      std::min<std::int64_t>(ceil_div(longest, lanes * trips), max_row_threads)));
  const int threads = std::max(row_threads, block_threads / 2);
  GeneratedKernel kernel{.name = "region",
                         .rows = expr.rows,
                         .blocks = ceil_div(expr.rows * row_threads, threads),
                         .threads = threads};
  // Threads past the last row repeat it without storing, since all must meet at the barriers.
  const std::string place = fmt::format(R"(const bool active = thread / {0} < args.rows;
const Index r = active ? thread / {0} : args.rows - 1, member = thread % {0};
)",
                                        row_threads);
  kernel.source =
      entry_point(expr, threads, place + ExprWriter(expr, lanes, kernel).row(row_threads));
  return kernel;
}

}  // namespace

GeneratedKernel generate_region(const compile::Expr& expr, const Surroundings& surroundings) {
  return expr.has_reductions() ? generate_rowwise(expr, surroundings.gpu)
                               : generate_elementwise(expr);
}

}  // namespace warploom::cuda
