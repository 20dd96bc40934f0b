// Sorting, and the routines that go by it. A scatter sorts its indices, so that each element finds
// its own updates: it needs no atomics, and gives the same bits on every run.

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/gpu_common/planners.h"

namespace warploom::gpu {
namespace {

constexpr std::int64_t tile = 1024, merge_ways = 4;
constexpr std::int64_t search_trips = 32;

/// Each row as sorted runs of `run` entries, but for a shorter last one.
struct Runs {
  View keys, indices;
  std::int64_t run = 0, length = 0;
};

struct SortJob {
  View x;  ///< Row o * inner + i is [o, :, i].
  std::int64_t rows = 0, n = 0, inner = 1, k = 0;
  bool descending = false;
  std::optional<View> result;  ///< Where the indices go, if not to the workspace.

  /// If present, the elements are indices below this, after `wrap` is added to negative ones.
  std::optional<std::int64_t> limit;
  std::int64_t wrap = 0;
};

/// Sorts tiles in shared memory, then merges them. No run keeps more than k entries.
Runs add_sort(LaunchPlan& plan, const SortJob& job) {
  const bool is_wide = job.x.dtype == DType::i64 && !job.limit;
  const auto width = std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(job.n), tile);
  const auto shortened = [&](Runs runs, std::int64_t length, std::int64_t run) {
    runs.run = std::min(run, job.k);
    runs.length = length / run * runs.run + std::min(length % run, runs.run);
    if (length <= run && job.result) runs.indices = *job.result;
    return runs;
  };
  const auto buffers = [&, count = job.rows * shortened({}, job.n, width).length] {
    return Runs{plan.scratch(is_wide ? DType::i64 : DType::i32, count),
                plan.scratch(DType::i32, count)};
  };
  Runs runs = shortened(buffers(), job.n, width);
  const std::int64_t tiles = ceil_div(job.rows * round_up(job.n, width), tile);
  plan.launches.push_back(
      {.name = "sort_tiles",
       .source = fmt::format("#define TILE {}\n#define WIDE {:d}\n#define FLOATS {:d}\n"
                             "#define INDICES {:d}\n{}{}",
                             tile, is_wide, is_float(job.x.dtype), job.limit.has_value(),
                             kernel_text::float_order, kernel_text::sort_tiles),
       .arrays = {{"source", job.x}, {"keys", runs.keys}, {"indices", runs.indices}},
       .sizes = {{"rows", job.rows},
                 {"n", job.n},
                 {"inner", job.inner},
                 {"width", width},
                 {"kept", runs.run},
                 {"span", std::bit_ceil<std::uint64_t>(runs.run)},
                 {"row_length", runs.length},
                 {"descending", job.descending},
                 {"limit", job.limit.value_or(0)},
                 {"wrap", job.wrap}},
       .threads = tiles * group_threads,
       .trips = tile});
  for (Runs spare = runs.length > runs.run ? buffers() : runs; runs.length > runs.run;) {
    const Runs merged = shortened(spare, runs.length, merge_ways * runs.run);
    plan.launches.push_back(
        {.name = "merge_runs",
         .source = fmt::format("#define WAYS {}u\n{}", merge_ways, kernel_text::merge_runs),
         .arrays = {{"keys", runs.keys},
                    {"indices", runs.indices},
                    {"merged_keys", merged.keys},
                    {"merged_indices", merged.indices}},
         .sizes = {{"rows", job.rows},
                   {"run_length", runs.run},
                   {"row_length", runs.length},
                   {"merged_run", merged.run},
                   {"merged_row", merged.length}},
         .threads = job.rows * runs.length,
         .trips = merge_ways * search_trips});
    spare = std::exchange(runs, merged);
  }
  return runs;
}

}  // namespace

LaunchPlan plan_argsort(const ir::Argsort& op, const RoutineKernel& kernel) {
  constexpr std::int64_t most_ranked_rows = 1024;
  const View &x = *kernel.inputs[0], &y = kernel.results[0];
  // Sizes that vary keep to one kernel.
  if (is_float(x.dtype) && !x.dim(0).varies() && !x.dim(1).varies() &&
      x.size(0) <= most_ranked_rows && x.size(1) <= group_threads) {
    return {"rank sort",
            {{.name = "rank_row",
              .source = std::string(kernel_text::float_order) + kernel_text::rank_row,
              .arrays = {{"source", x}, {"indices", y}},
              .sizes = {{"n", x.size(1)}, {"kept", y.size(1)}, {"descending", op.descending}},
              .threads = x.size(0) * group_threads,
              .trips = x.size(1)}}};
  }
  LaunchPlan plan{"merge sort"};
  add_sort(plan, {.x = x,
                  .rows = x.size(0),
                  .n = x.size(1),
                  .k = y.size(1),
                  .descending = op.descending,
                  .result = y});
  return plan;
}

LaunchPlan plan_scatter(const ir::Scatter& op, const RoutineKernel& kernel) {
  LaunchPlan plan{"sorted scatter"};
  const View &indices = *kernel.inputs[ir::Scatter::indices], &y = kernel.results[0];
  const std::int64_t n = y.size(1), count = indices.size(1), lines = y.size(0) * y.size(2);
  const Runs sorted = add_sort(plan, {.x = indices,
                                      .rows = indices.size(0) * indices.size(2),
                                      .n = count,
                                      .inner = indices.size(2),
                                      .k = count,
                                      .limit = n,
                                      .wrap = op.from_end ? n : 0});
  // With blocks combined first, no thread takes more than 3 sqrt(count) updates.
  const auto block = std::max<std::int64_t>(std::sqrt(count), 64);
  const std::int64_t blocks = op.combine ? count / block : 0;
  const auto launch = [&, totals = plan.scratch(y.dtype, lines * blocks)](bool of_blocks) {
    return Launch{
        .name = of_blocks ? "scatter_blocks" : "scatter",
        .source = fmt::format(
            "#define Value {}\n#define BLOCKS {:d}\n{}{}", value_type(y.dtype), of_blocks,
            op.combine ? fmt::format("#define combine op_{}\n", traits(*op.combine).name) : "",
            kernel_text::scatter),
        .arrays = {{"source", *kernel.inputs[ir::Scatter::x]},
                   {"updates", *kernel.inputs[ir::Scatter::updates]},
                   {"targets", sorted.keys},
                   {"origins", sorted.indices},
                   {"totals", totals},
                   {"result", y}},
        .sizes = {{"outer", y.size(0)},
                  {"n", n},
                  {"inner", y.size(2)},
                  {"count", count},
                  {"index_outer", indices.size(0)},
                  {"index_inner", indices.size(2)},
                  {"block", block},
                  {"blocks", blocks}},
        .threads = lines * (of_blocks ? blocks : n),
        .trips = 3 * block + 3 * search_trips};
  };
  if (blocks > 0) plan.launches.push_back(launch(true));
  plan.launches.push_back(launch(false));
  return plan;
}

LaunchPlan plan_suppression(const RoutineKernel& kernel) {
  using ir::Suppression;
  LaunchPlan plan{"suppression"};
  const View &scores = *kernel.inputs[Suppression::scores], &y = kernel.results[0];
  const std::int64_t rows = y.size(0) * y.size(1), n = scores.size(2);
  plan.launches.push_back(
      {.name = "suppress",
       .source = std::string(kernel_text::float_order) + kernel_text::suppression,
       .arrays = {{"boxes", *kernel.inputs[Suppression::boxes]},
                  {"scores", scores},
                  {"threshold", *kernel.inputs[Suppression::threshold]},
                  {"candidates", plan.scratch(DType::i32, rows * n)},
                  {"kept", y}},
       .sizes = {{"classes", y.size(1)}, {"n", n}, {"limit", y.size(2)}},
       .threads = rows * group_threads,
       .trips = (y.size(2) + 2) * (n / group_threads + 2 * search_trips)});
  return plan;
}

}  // namespace warploom::gpu
