// Attention for a few queries, where reading the keys and values is the cost. They are read in
// place, a block at a time, and every query of the task takes its turn at a block while it is in
// cache. That serves grouped heads, and rows that share all or some of their keys, alike.

#include <algorithm>
#include <cmath>

#include "backends/cpu/attention.h"
#include "backends/cpu/attention_operands.h"

namespace warploom::cpu {
namespace {

using compile::AttentionKernel;

/// This block and the next one, which is being prefetched, fit in the L1 cache.
constexpr std::int64_t block_keys = 32;
constexpr std::int64_t most_task_queries = 32;
/// Multiply-adds: less work than this is not worth handing to another thread.
constexpr std::int64_t least_attention_work = 1 << 14;

/// One query's progress through the keys.
struct Query {
  std::int64_t row;
  std::int64_t head;
  std::int64_t position;
  KeyRange visible;
  float peak;
  float total;
  float* features;  ///< Scaled.
  float* sums;
};

/// How the work is split, and where each thread's workspace holds what. The queries of a kv head
/// are numbered by row, then head, then position.
struct FewQueryPlan {
  FewQueryPlan(const AttentionKernel& kernel, const Machine& machine)
      : kernel(kernel),
        loops(machine.loops),
        sizes(kernel),
        key_stride(round_up(sizes.key_features, 16)),
        value_stride(round_up(sizes.value_features, 16)),
        longest_row_bytes(std::max(sizes.key_features * element_bytes(kernel.keys.dtype),
                                   sizes.value_features * element_bytes(kernel.values.dtype))) {
    if (kernel.query_starts) sizes.queries = std::min(sizes.queries, most_short_queries);
    row_queries = sizes.group * sizes.queries;
    const bool rows_may_share =
        kernel.slots ||
        (kernel.pages ? kernel.pages->size(1) == 1 : kernel.keys.layout.axes[0].is_broadcast());
    const std::int64_t all = sizes.batch * row_queries;
    const std::int64_t splits = ceil_div(machine.threads, sizes.kv_heads);
    task_queries = even_piece(rows_may_share ? all : row_queries,
                              std::min(most_task_queries, ceil_div(all, splits)));
    queries = workspace.reserve<Query>(task_queries);
    features = workspace.reserve<float>(task_queries * key_stride);
    sums = workspace.reserve<float>(task_queries * value_stride);
  }

  const AttentionKernel& kernel;
  const SimdLoops& loops;
  AttentionSizes sizes;
  std::int64_t row_queries = 0;
  std::int64_t key_stride;
  std::int64_t value_stride;
  std::int64_t longest_row_bytes;
  std::int64_t task_queries = 0;

  WorkspacePlan workspace;
  std::size_t queries = 0;
  std::size_t features = 0;
  std::size_t sums = 0;
};

/// Some of the queries of one kv head.
class FewQueryTask {
 public:
  FewQueryTask(const FewQueryPlan& plan, const Frame& frame, const KeyMap& key_map,
               std::int64_t kv_head)
      : plan_(plan),
        kernel_(plan.kernel),
        frame_(frame),
        key_map_(key_map),
        keys_(frame, kernel_.keys),
        values_(frame, kernel_.values),
        key_scales_(frame, kernel_.key_scales),
        value_scales_(frame, kernel_.value_scales),
        kv_head_(kv_head) {}

  void run(std::int64_t first, std::int64_t count, std::byte* workspace) {
    const AttentionSizes& sizes = plan_.sizes;
    auto* started = part_at<Query>(workspace, plan_.queries);
    std::size_t used = 0;
    KeyRange all{sizes.keys, 0};
    for (std::int64_t index = first; index < first + count; ++index) {
      const std::int64_t row = index / plan_.row_queries, own = key_map_.query_count(row);
      if (own > sizes.queries || index % sizes.queries >= own) continue;
      const Query& query = started[used] =
          start(index, part_at<float>(workspace, plan_.features) + used * plan_.key_stride,
                part_at<float>(workspace, plan_.sums) + used * plan_.value_stride);
      all = {std::min(all.begin, query.visible.begin), std::max(all.end, query.visible.end)};
      ++used;
    }
    const std::span queries(started, used);
    for (std::int64_t key = all.begin; key < all.end; key += block_keys) {
      for (std::span rest = queries; !rest.empty();) {
        const auto others = std::ranges::find_if_not(
            rest, [&](const Query& query) { return share_keys(rest[0].row, query.row); });
        attend({rest.begin(), others}, key);
        rest = {others, rest.end()};
      }
    }
    for (const Query& query : queries) finish(query);
  }

 private:
  Query start(std::int64_t index, float* features, float* sums) const {
    const AttentionSizes& sizes = plan_.sizes;
    const std::int64_t row = index / plan_.row_queries;
    const std::int64_t head = kv_head_ * sizes.group + index / sizes.queries % sizes.group;
    const std::int64_t query = index % sizes.queries, position = key_map_.first_query(row) + query;
    plan_.loops.region.codecs[kernel_.queries.dtype].widen(
        {BoundView(frame_, kernel_.queries).at(row, head, position), 0, features, 0, 1,
         sizes.key_features});
    for (float& x : std::span(features, sizes.key_features)) x *= kernel_.scale;
    std::fill_n(sums, sizes.value_features, 0.0F);
    const auto [peak, total] = SoftmaxStart(kernel_, frame_, head);
    return {row, head, position, key_map_.visible(row, query), peak, total, features, sums};
  }

  bool share_keys(std::int64_t row, std::int64_t other) const {
    return row == other || (key_map_.has_one_slot_per_row() &&
                            key_map_.place(row, 0).slot == key_map_.place(other, 0).slot &&
                            key_map_.length(row) == key_map_.length(other) &&
                            key_map_.query_count(row) == key_map_.query_count(other));
  }

  /// Where the keys and values of a block are.
  struct Block {
    std::array<const std::byte*, block_keys> keys;
    std::array<const std::byte*, block_keys> values;
    std::array<float, block_keys> key_scales, value_scales;
    std::int64_t size = 0;
  };

  /// Keys before the row's window may have no page. The first that has one stands in for them.
  Block locate(std::int64_t row, std::int64_t first_key) const {
    Block block;
    block.size = std::clamp<std::int64_t>(key_map_.length(row) - first_key, 0, block_keys);
    const std::int64_t lowest = key_map_.visible(row, 0).begin - first_key;
    for (std::int64_t i = 0; i < block.size;) {
      const auto [slot, position, count] = key_map_.place(row, first_key + std::max(i, lowest));
      const std::int64_t run = i < lowest ? 1 : std::min(count, block.size - i);
      for (std::int64_t at = position; at < position + run; ++at, ++i) {
        block.keys[i] = keys_.at(slot, kv_head_, at);
        block.values[i] = values_.at(slot, kv_head_, at);
        if (key_scales_) block.key_scales[i] = key_scales_.at(slot, kv_head_, at);
        if (value_scales_) block.value_scales[i] = value_scales_.at(slot, kv_head_, at);
      }
    }
    return block;
  }

  /// Runs queries that share their keys over the block from `first_key` on. Each prefetches its
  /// share of the next block.
  void attend(std::span<Query> queries, std::int64_t first_key) {
    const Block block = locate(queries[0].row, first_key);
    const Block next = locate(queries[0].row, first_key + block_keys);
    // The hardware fetches four streams faster than one: both halves of the keys and of the values.
    std::array<const std::byte*, 2 * block_keys> order;
    std::size_t listed = 0;
    for (std::int64_t i = 0; 2 * i < next.size; ++i) {
      const std::int64_t later = next.size / 2 + i;
      order[listed++] = next.keys[i];
      order[listed++] = next.values[i];
      order[listed++] = next.keys[later];
      order[listed++] = next.values[later];
    }
    std::span upcoming(order.data(), listed);
    const std::size_t share = ceil_div(std::ssize(upcoming), 2 * std::ssize(queries));
    const auto take_share = [&] {
      const std::span taken = upcoming.first(std::min(share, upcoming.size()));
      upcoming = upcoming.subspan(taken.size());
      return UpcomingRows{taken.data(), std::ssize(taken), plan_.longest_row_bytes};
    };
    for (Query& query : queries) {
      const KeyRange keys = query.visible.within({first_key, first_key + block_keys});
      if (keys.empty()) continue;
      const std::int64_t skipped = keys.begin - first_key;
      const AttentionSizes& sizes = plan_.sizes;
      const RowList key_rows{&block.keys[skipped], keys.size(), sizes.key_features, take_share()};
      attend(query, keys.begin, key_rows,
             {&block.values[skipped], keys.size(), sizes.value_features, take_share()},
             &block.key_scales[skipped], &block.value_scales[skipped]);
    }
  }

  /// One step of the online softmax.
  void attend(Query& query, std::int64_t first_key, const RowList& keys, const RowList& values,
              const float* key_scales, const float* value_scales) {
    const AttentionLoops& loops = plan_.loops.attention;
    float* scores = scores_.data();
    (key_scales_ ? loops.score_bytes : loops.score[kernel_.keys.dtype])(keys, query.features,
                                                                        scores);
    for (std::int64_t i = 0; key_scales_ && i < keys.count; ++i) scores[i] *= key_scales[i];
    if (kernel_.bias) {
      const auto* bias = reinterpret_cast<const float*>(
          BoundView(frame_, *kernel_.bias).at(query.row, query.head, query.position));
      const std::int64_t stride = kernel_.bias->layout.axes[3].stride();
      for (std::int64_t i = 0; i < keys.count; ++i) scores[i] += bias[(first_key + i) * stride];
    }
    const float peak = plan_.loops.region.reduce(ir::ReduceOp::max, scores, keys.count);
    float keep = 1;
    if (peak > query.peak) {
      keep = query.peak == no_peak ? 0 : std::exp(query.peak - peak);
      query.peak = peak;
    }
    query.total = query.total * keep + loops.exponentiate(scores, keys.count, query.peak);
    for (std::int64_t i = 0; value_scales_ && i < keys.count; ++i) scores[i] *= value_scales[i];
    (value_scales_ ? loops.blend_bytes : loops.blend[kernel_.values.dtype])(values, scores, keep,
                                                                            query.sums);
  }

  void finish(const Query& query) const {
    const std::int64_t features = plan_.sizes.value_features;
    const float factor = query.total == 0 ? 0 : 1 / query.total;
    for (float& x : std::span(query.sums, features)) x *= factor;
    plan_.loops.region.codecs[kernel_.result.dtype].narrow(
        {query.sums, 0, BoundView(frame_, kernel_.result).at(query.row, query.head, query.position),
         0, 1, features});
  }

  const FewQueryPlan& plan_;
  const AttentionKernel& kernel_;
  const Frame& frame_;
  const KeyMap& key_map_;
  BoundView keys_;
  BoundView values_;
  TokenScales key_scales_, value_scales_;
  std::int64_t kv_head_;
  std::array<float, block_keys> scores_;
};

class FewQueryAttentionThunk final : public Thunk {
 public:
  FewQueryAttentionThunk(const AttentionKernel& kernel, const Machine& machine)
      : plan_(kernel, machine) {}

  std::size_t thread_workspace_bytes() const override { return plan_.workspace.bytes(); }

  bool run(const Frame& frame) const override {
    const KeyMap key_map(plan_.kernel, frame);
    if (!key_map.is_valid()) return false;
    const AttentionSizes& sizes = plan_.sizes;
    std::int64_t rows = 0, keys = 0;
    for (std::int64_t row = 0; row < sizes.batch; ++row) {
      const std::int64_t own = key_map.query_count(row);
      if (own == 0 || own > sizes.queries) continue;
      rows = row + 1;
      keys += own * key_map.length(row);
    }
    const std::int64_t queries = rows * plan_.row_queries;
    const std::int64_t pieces = ceil_div(queries, plan_.task_queries);
    const auto run_task = [&](std::int64_t task, int thread) {
      const std::int64_t first = task % pieces * plan_.task_queries;
      FewQueryTask(plan_, frame, key_map, task / pieces)
          .run(first, std::min(plan_.task_queries, queries - first), frame.workspace(thread));
    };
    const std::int64_t work = keys * sizes.heads * (sizes.key_features + sizes.value_features);
    if (work >= 2 * least_attention_work) {
      frame.pool->run(sizes.kv_heads * pieces, run_task);
    } else {
      for (std::int64_t task = 0; task < sizes.kv_heads * pieces; ++task) run_task(task, 0);
    }
    return true;
  }

 private:
  FewQueryPlan plan_;
};

}  // namespace

bool has_few_queries(const AttentionKernel& kernel, const Machine& machine) {
  if (kernel.query_starts) return kernel.queries.size(2) <= most_short_queries;
  // Over a few keys, what this kernel spends on each query outweighs the empty part of a panel.
  const std::int64_t share = kernel.key_count() <= 2 * block_keys ? 8 : 3;
  return kernel.queries.size(2) <=
         std::max<std::int64_t>(machine.loops.matmul.panel_cols / share, 8);
}

std::unique_ptr<Thunk> plan_few_query_attention(const AttentionKernel& kernel,
                                                const Machine& machine) {
  return std::make_unique<FewQueryAttentionThunk>(kernel, machine);
}

}  // namespace warploom::cpu
