#include "backends/gpu_common/region_grid.h"

#include <algorithm>
#include <bit>

#include "backends/gpu_common/routines.h"
#include "base/arithmetic.h"
#include "compile/expr.h"

namespace warploom::gpu {

RegionGrid grid_of(const compile::Expr& expr, int lanes, std::int64_t plenty_of_rows,
                   std::int64_t max_threads) {
  if (!expr.has_reductions()) {
    return {.threads = group_threads,
            .groups = ceil_div(expr.rows * (expr.cols / lanes), group_threads)};
  }
  // With rows enough to fill the device, fewer threads spend less on combining their results.
  const int trips = expr.rows.varies() || expr.rows >= plenty_of_rows ? 4 : 1;
  const auto team = static_cast<std::int64_t>(
      std::min(std::bit_ceil<std::uint64_t>(ceil_div(typical_row_length(expr), lanes * trips)),
               std::bit_floor<std::uint64_t>(max_threads)));
  const std::int64_t threads = std::max(team, group_threads / 2);
  return {team, threads, ceil_div(expr.rows, threads / team)};
}

}  // namespace warploom::gpu
