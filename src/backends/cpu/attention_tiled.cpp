// Attention for many queries. Everything is held transposed, with a query in each column of a
// panel: scores = keys * queries^T, and sums += values^T * weights. Both products then use the
// matmul loop on keys and values as they are stored, and the softmax never works across lanes.

#include <algorithm>

#include "backends/cpu/attention.h"
#include "backends/cpu/attention_operands.h"
#include "backends/cpu/tiles.h"
#include "ir/block_formats.h"

namespace warploom::cpu {
namespace {

using compile::AttentionKernel;

/// The scores of a block stay in the L1 cache.
constexpr std::int64_t most_block_scores = 6144;
constexpr std::int64_t most_block_keys = 32 * strip_rows;
constexpr std::int64_t attention_tasks_per_thread = 4;
/// With fewer queries, rounding the keys and values costs about what it saves.
constexpr std::int64_t least_word_queries = 128;

/// How the work is split, and where each thread's workspace holds what.
struct TiledPlan {
  TiledPlan(const AttentionKernel& kernel, bool in_words, const Machine& machine)
      : kernel(kernel),
        in_words(in_words),
        loops(machine.loops),
        sizes(kernel),
        width(loops.matmul.panel_cols) {
    // A task copies each key and value once, so it takes as many queries as the L2 cache allows.
    const std::int64_t query_bytes = (sizes.key_features + sizes.value_features) * 4;
    const std::int64_t splits = ceil_div(machine.threads * attention_tasks_per_thread,
                                         kernel.queries.size(0) * sizes.heads);
    task_queries = even_piece(
        sizes.queries,
        std::min(machine.l2_bytes / 4 / query_bytes, ceil_div(sizes.queries, splits)), width);
    block_keys = even_piece(std::max<std::int64_t>(sizes.keys, 1),
                            std::min(most_block_keys, most_block_scores / width), strip_rows);
    queries = workspace.reserve<float>(task_queries * sizes.key_features);
    sums = workspace.reserve<float>(task_queries * sizes.value_features);
    peaks = workspace.reserve<float>(task_queries);
    totals = workspace.reserve<float>(task_queries);
    keys = workspace.reserve<float>(block_keys * sizes.key_features);
    values = workspace.reserve<float>(block_keys * sizes.value_features);
    scores = workspace.reserve<float>(block_keys * width);
    query_scales = workspace.reserve<float>(task_queries);
    key_scales = workspace.reserve<float>(block_keys);
    value_scales = workspace.reserve<float>(sizes.value_features);
    queue = workspace.reserve<PrefetchQueue::Line>(PrefetchQueue::capacity);
  }

  const AttentionKernel& kernel;
  bool in_words;
  /// Whether the bias is the same for every query, as a mask of padding is.
  bool biases_keys = kernel.bias && kernel.mask == Mask::none &&
                     kernel.bias->layout.axes[2].is_broadcast() &&
                     kernel.bias->layout.axes[3].is_contiguous();
  const SimdLoops& loops;
  AttentionSizes sizes;
  std::int64_t width;  ///< Queries in a panel.
  std::int64_t task_queries = 0;
  std::int64_t block_keys = 0;

  WorkspacePlan workspace;
  std::size_t queries = 0;  ///< [panels, key_features, width], scaled.
  std::size_t sums = 0;     ///< [panels, value_features, width]
  std::size_t peaks = 0;
  std::size_t totals = 0;
  std::size_t keys = 0;          ///< [block_keys, key_features]
  std::size_t values = 0;        ///< [block_keys, value_features]
  std::size_t scores = 0;        ///< [block_keys, width]
  std::size_t query_scales = 0;  ///< These three are for words.
  std::size_t key_scales = 0;
  std::size_t value_scales = 0;
  std::size_t queue = 0;
};

/// Some of the queries of one head.
class TiledTask {
 public:
  TiledTask(const TiledPlan& plan, const Frame& frame, const KeyMap& key_map, std::byte* workspace,
            std::int64_t row, std::int64_t head)
      : plan_(plan),
        kernel_(plan.kernel),
        frame_(frame),
        key_map_(key_map),
        workspace_(workspace),
        row_(row),
        head_(head),
        queue_(part_at<PrefetchQueue::Line>(workspace, plan.queue)) {}

  void run(std::int64_t first_query) {
    const std::int64_t count =
        std::min(plan_.task_queries, key_map_.query_count(row_) - first_query);
    const auto for_each_panel = [&](const auto& visit) {
      for (std::int64_t done = 0; done < count; done += plan_.width) {
        visit(panel_at(done, first_query + done, std::min(plan_.width, count - done)));
      }
    };
    for_each_panel([&](const Panel& panel) { start(panel); });
    const KeyRange all = seen_by_any(first_query, count);
    for (std::int64_t key = all.begin; key < all.end; key += plan_.block_keys) {
      const KeyRange block = all.within({key, key + plan_.block_keys});
      copy_block(kernel_.keys, kernel_.key_scales, block, buffer(plan_.keys));
      copy_block(kernel_.values, kernel_.value_scales, block, buffer(plan_.values));
      queue_.clear();
      const KeyRange next = all.within({block.end, block.end + plan_.block_keys});
      queue_block(kernel_.keys, next);
      queue_block(kernel_.values, next);
      if (plan_.in_words) {
        round_block(block);
        for_each_panel([&](const Panel& panel) { attend_in_words(panel, block); });
      } else {
        for_each_panel([&](const Panel& panel) { attend(panel, block); });
      }
    }
    for_each_panel([&](const Panel& panel) { finish(panel); });
  }

 private:
  struct Panel {
    std::int64_t first;  ///< Query.
    std::int64_t count;
    float* queries;
    float* sums;
    float* peaks;
    float* totals;
    float* scales;
  };

  float* buffer(std::size_t offset) const { return part_at<float>(workspace_, offset); }

  Panel panel_at(std::int64_t place, std::int64_t first, std::int64_t count) const {
    return {first,
            count,
            buffer(plan_.queries) + place * plan_.sizes.key_features,
            buffer(plan_.sums) + place * plan_.sizes.value_features,
            buffer(plan_.peaks) + place,
            buffer(plan_.totals) + place,
            buffer(plan_.query_scales) + place};
  }

  /// This head's part of a view, with a column for each query.
  Matrix transposed(const compile::View& view) const {
    return {BoundView(frame_, view).at(row_, head_, key_map_.first_query(row_)), view.dtype,
            view.layout.axes[3], view.layout.axes[2]};
  }

  KeyRange seen_by_any(std::int64_t first, std::int64_t count) const {
    return {key_map_.visible(row_, first).begin, key_map_.visible(row_, first + count - 1).end};
  }

  /// Multiplies each row of a panel by `factors`.
  void scale(float* panel, std::int64_t rows, const TileValue& factors) const {
    const std::int64_t width = plan_.width;
    plan_.loops.region.map(ir::ScalarOp::mul)(
        {rows, width, panel, width, {TileValue{panel, width, true}, factors}});
  }

  void start(const Panel& panel) const {
    const std::int64_t features = plan_.sizes.key_features;
    if (panel.count < plan_.width) std::fill_n(panel.queries, features * plan_.width, 0.0F);
    read_tile(plan_.loops.region, transposed(kernel_.queries),
              {0, features, panel.first, panel.count}, panel.queries, plan_.width);
    scale(panel.queries, features, {&kernel_.scale});
    if (plan_.in_words) {
      plan_.loops.word_attention.round_columns(
          {panel.queries, features, plan_.width, panel.scales});
    }
    std::fill_n(panel.sums, plan_.sizes.value_features * plan_.width, 0.0F);
    const auto [peak, total] = SoftmaxStart(kernel_, frame_, head_);
    std::fill_n(panel.peaks, plan_.width, peak);
    std::fill_n(panel.totals, plan_.width, total);
  }

  /// The copy is dense f32. In place, rows that lie a large power of two apart would evict each
  /// other.
  void copy_block(const compile::View& view, const std::optional<compile::View>& factors,
                  KeyRange block, float* out) const {
    const BoundView source(frame_, view);
    const TokenScales scales(frame_, factors);
    const std::int64_t features = view.size(3);
    const std::int64_t kv_head = head_ / plan_.sizes.group;
    for (std::int64_t key = block.begin; key < block.end;) {
      const auto [slot, position, count] = key_map_.place(row_, key);
      const std::int64_t run = scales ? 1 : std::min(count, block.end - key);
      std::byte* first = source.at(slot, kv_head, position);
      if (scales) {
        const float scale = scales.at(slot, kv_head, position);
        const auto* codes = part_at<std::int8_t>(first, 0);
        for (std::int64_t i = 0; i < features; ++i) out[i] = scale * static_cast<float>(codes[i]);
      } else {
        plan_.loops.region.codecs[view.dtype].widen(
            {first, view.layout.axes[2].stride(), out, features, run, features});
      }
      key += run;
      out += run * features;
    }
  }

  void queue_block(const compile::View& view, KeyRange block) {
    const BoundView source(frame_, view);
    const std::int64_t kv_head = head_ / plan_.sizes.group;
    const std::int64_t bytes = view.size(3) * element_bytes(view.dtype);
    for (std::int64_t key = block.begin; key < block.end; ++key) {
      const KeyMap::Place place = key_map_.place(row_, key);
      queue_.add(source.at(place.slot, kv_head, place.position), bytes);
    }
  }

  void hide_masked(const Panel& panel, KeyRange keys, float* scores) const {
    const KeyRange seen_by_all{key_map_.visible(row_, panel.first + panel.count - 1).begin,
                               key_map_.visible(row_, panel.first).end};
    if (seen_by_all.begin <= keys.begin && keys.end <= seen_by_all.end) return;
    for (std::int64_t i = 0; i < panel.count; ++i) {
      const KeyRange seen = key_map_.visible(row_, panel.first + i);
      for (const KeyRange hidden :
           {keys.within({0, seen.begin}), keys.within({seen.end, keys.end})}) {
        for (std::int64_t key = hidden.begin; key < hidden.end; ++key) {
          scores[(key - keys.begin) * plan_.width + i] = -std::numeric_limits<float>::infinity();
        }
      }
    }
  }

  void attend(const Panel& panel, KeyRange block) {
    const KeyRange keys = block.within(seen_by_any(panel.first, panel.count));
    if (keys.empty()) return;
    const AttentionSizes& sizes = plan_.sizes;
    const std::int64_t skipped = keys.begin - block.begin;
    float* scores = buffer(plan_.scores);
    const bool starts_from_bias = kernel_.bias && !plan_.biases_keys;
    if (starts_from_bias) {
      if (panel.count < plan_.width) std::fill_n(scores, keys.size() * plan_.width, 0.0F);
      read_tile(plan_.loops.region, transposed(*kernel_.bias),
                {keys.begin, keys.size(), panel.first, panel.count}, scores, plan_.width);
    }
    plan_.loops.matmul.multiply({.lhs = buffer(plan_.keys) + skipped * sizes.key_features,
                                 .lhs_row_stride = sizes.key_features,
                                 .panels = panel.queries,
                                 .rows = keys.size(),
                                 .depth = sizes.key_features,
                                 .out = scores,
                                 .out_stride = plan_.width,
                                 .accumulate = starts_from_bias,
                                 .upcoming = queue_.pending()});
    hide_masked(panel, keys, scores);
    const float* key_bias = plan_.biases_keys
                                ? part_at<float>(transposed(*kernel_.bias).origin, 0) + keys.begin
                                : nullptr;
    plan_.loops.attention.panel_softmax({scores, keys.size(), panel.peaks, panel.totals, panel.sums,
                                         sizes.value_features, key_bias});
    plan_.loops.matmul.multiply({.lhs = buffer(plan_.values) + skipped * sizes.value_features,
                                 .lhs_row_stride = 1,
                                 .lhs_depth_stride = sizes.value_features,
                                 .panels = scores,
                                 .rows = sizes.value_features,
                                 .depth = keys.size(),
                                 .out = panel.sums,
                                 .out_stride = plan_.width,
                                 .accumulate = true,
                                 .upcoming = queue_.pending()});
  }

  void round_block(KeyRange block) const {
    const WordAttentionLoops& loops = plan_.loops.word_attention;
    loops.round_rows(
        {buffer(plan_.keys), block.size(), plan_.sizes.key_features, buffer(plan_.key_scales)});
    loops.round_columns({buffer(plan_.values), block.size(), plan_.sizes.value_features,
                         buffer(plan_.value_scales)});
  }

  void attend_in_words(const Panel& panel, KeyRange block) {
    plan_.loops.word_attention.attend({.queries = panel.queries,
                                       .query_scales = panel.scales,
                                       .keys = buffer(plan_.keys),
                                       .key_scales = buffer(plan_.key_scales),
                                       .values = buffer(plan_.values),
                                       .value_scales = buffer(plan_.value_scales),
                                       .key_count = block.size(),
                                       .key_features = plan_.sizes.key_features,
                                       .value_features = plan_.sizes.value_features,
                                       .scores = buffer(plan_.scores),
                                       .peaks = panel.peaks,
                                       .totals = panel.totals,
                                       .sums = panel.sums,
                                       .upcoming = queue_.pending()});
  }

  void finish(const Panel& panel) const {
    const std::int64_t features = plan_.sizes.value_features;
    for (float& total : std::span(panel.totals, plan_.width)) total = total == 0 ? 0 : 1 / total;
    scale(panel.sums, features, {panel.totals, 0, true});
    write_tile(plan_.loops.region, transposed(kernel_.result),
               {0, features, panel.first, panel.count}, panel.sums, plan_.width);
  }

  const TiledPlan& plan_;
  const AttentionKernel& kernel_;
  const Frame& frame_;
  const KeyMap& key_map_;
  std::byte* workspace_;
  std::int64_t row_;
  std::int64_t head_;
  PrefetchQueue queue_;
};

class TiledAttentionThunk final : public Thunk {
 public:
  TiledAttentionThunk(const AttentionKernel& kernel, bool in_words, const Machine& machine)
      : plan_(kernel, in_words, machine),
        short_rows_(kernel.query_starts ? plan_few_query_attention(kernel, machine) : nullptr) {}

  std::size_t thread_workspace_bytes() const override {
    return std::max(plan_.workspace.bytes(),
                    short_rows_ ? short_rows_->thread_workspace_bytes() : 0);
  }

  bool run(const Frame& frame) const override {
    const KeyMap key_map(plan_.kernel, frame);
    if (short_rows_ ? !short_rows_->run(frame) : !key_map.is_valid()) return false;
    const AttentionSizes& sizes = plan_.sizes;
    const auto pieces_of = [&](std::int64_t row) {
      const std::int64_t queries = key_map.query_count(row);
      return short_rows_ && queries <= most_short_queries ? 0
                                                          : ceil_div(queries, plan_.task_queries);
    };
    std::int64_t tasks = 0;
    for (std::int64_t row = 0; row < sizes.batch; ++row) tasks += sizes.heads * pieces_of(row);
    frame.pool->run(tasks, [&](std::int64_t task, int thread) {
      std::int64_t row = short_rows_ ? 0 : task / (tasks / sizes.batch);
      task -= row * (tasks / sizes.batch);
      for (; task >= sizes.heads * pieces_of(row); ++row) task -= sizes.heads * pieces_of(row);
      // Under a causal mask the last queries take longest, so they start first.
      const std::int64_t pieces = pieces_of(row), piece = pieces - 1 - task % pieces;
      TiledTask(plan_, frame, key_map, frame.workspace(thread), row, task / pieces)
          .run(piece * plan_.task_queries);
    });
    return true;
  }

 private:
  TiledPlan plan_;
  std::unique_ptr<Thunk> short_rows_;  ///< Of a ragged batch.
};

/// Whether `storage` is made, through regions alone, from activations that were rounded to bytes.
bool comes_from_bytes(compile::StorageId storage, const compile::Program& program) {
  std::vector<bool> is_coarse(program.storages.size());
  for (const compile::Kernel& step : program.steps) {
    bool coarse = false;
    if (const auto* matmul = std::get_if<compile::MatmulKernel>(&step)) {
      coarse = is_quantised(matmul->rhs.dtype) && !ir::blocks::is_fp8(matmul->rhs.dtype);
    } else if (std::holds_alternative<compile::RegionKernel>(step)) {
      for_each_read(step, [&](const compile::View& view) { coarse |= is_coarse[view.storage]; });
    }
    if (!coarse) continue;
    for_each_write(step, [&](const compile::View& view) { is_coarse[view.storage] = true; });
  }
  return is_coarse[storage];
}

}  // namespace

bool attends_in_words(const AttentionKernel& kernel, const compile::Program& program,
                      const Machine& machine) {
  const AttentionSizes sizes(kernel);
  const std::int64_t lanes = machine.loops.word_attention.lanes;
  // Values share their scales, through which a hidden one would change the rounding of the rest.
  const bool hides_keys = kernel.mask != Mask::none || kernel.bias;
  return lanes > 0 && !hides_keys && !kernel.sinks && sizes.queries >= least_word_queries &&
         sizes.key_features > 0 && sizes.key_features % lanes == 0 &&
         sizes.value_features % lanes == 0 && comes_from_bytes(kernel.queries.storage, program);
}

std::unique_ptr<Thunk> plan_tiled_attention(const AttentionKernel& kernel, bool in_words,
                                            const Machine& machine) {
  return std::make_unique<TiledAttentionThunk>(kernel, in_words, machine);
}

}  // namespace warploom::cpu
