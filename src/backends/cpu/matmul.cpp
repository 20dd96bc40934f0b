#include "backends/cpu/matmul.h"

#include <algorithm>
#include <array>

#include "backends/cpu/bands.h"
#include "backends/cpu/evaluator.h"
#include "backends/cpu/finish.h"

namespace warploom::cpu {
namespace {

using compile::MatmulKernel;

constexpr std::int64_t most_streamed_rows = 24;
constexpr std::int64_t most_streamed_cols = 1024;
constexpr std::int64_t most_walking_rows = 128;
/// A multiple of every target's panel.
constexpr std::int64_t walking_cols = 64;
constexpr std::int64_t most_block_depth = 768;
constexpr std::int64_t most_block_rows = 768;
/// Enough for a transposing store to fill cache lines, and few enough to stay in cache.
constexpr std::int64_t epilogue_rows = 4 * strip_rows;
/// The sums leave the registers after each run of adjacent lhs elements, so short runs are copied;
/// or listed, for a result so narrow that a copy would be used only a few times.
constexpr std::int64_t shortest_run = 48;
constexpr std::int64_t most_narrow_cols = 128;
/// The rows that the groups of a convolution take in turn, while their pixels are in cache.
constexpr std::int64_t interleaved_rows = 8 * strip_rows;
/// The rows that one task copies.
constexpr std::int64_t piece_rows = 32;
/// Multiply-adds: less work than this is not worth handing to another thread.
constexpr std::int64_t least_task_work = 1 << 18;
constexpr std::int64_t tasks_per_thread = 4;

/// A task computes `rows` by `task_cols` results of every part: `cols` columns at a time, and
/// `depth` terms of their sums at a time.
struct Blocking {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t depth = 0;
  std::int64_t task_cols = 0;
};

/// How the loops get at lhs.
enum class Reading {
  runs,    ///< F32 rows where they lie, whole or in long runs, as a convolution's windows are.
  listed,  ///< The same, through a list of the offsets along the depth.
  staged,  ///< From a copy in f32 rows.
};

Reading reading_of(const MatmulKernel& kernel) {
  if (kernel.lhs.dtype != DType::f32) return Reading::staged;
  const compile::Axis& depth = kernel.lhs.layout.axes[2];
  if (depth.is_contiguous() || (depth.stride() == 1 && depth.inner_size() >= shortest_run))
    return Reading::runs;
  const bool lists = kernel.n() <= most_narrow_cols && !has_few_rows(kernel) &&
                     (depth.stride() == 1 || kernel.k() <= most_block_depth);
  return lists ? Reading::listed : Reading::staged;
}

std::int64_t wanted_tasks(const MatmulKernel& kernel, const Machine& machine) {
  const RowGroups groups(kernel);
  // Below a strip of rows, the time goes into reading rhs.
  const std::int64_t work =
      groups.count * std::max(groups.rows, strip_rows) * kernel.rhs.size(1) * kernel.k();
  const std::int64_t most = machine.threads == 1 ? 1 : machine.threads * tasks_per_thread;
  return std::clamp<std::int64_t>(work / least_task_work, 1, most);
}

Blocking streamed_blocking(const MatmulKernel& kernel, const Machine& machine) {
  const RowGroups groups(kernel);
  const std::int64_t across = ceil_div(wanted_tasks(kernel, machine), groups.count);
  const std::int64_t cols = round_up(std::min(ceil_div(kernel.n(), across), most_streamed_cols),
                                     machine.loops.matmul.panel_cols);
  return {groups.rows, cols, kernel.k(), cols};
}

/// With a moderate number of rows, waiting for weights would still take a good share of the time.
/// A task therefore walks through several small blocks, each of which prefetches the next.
Blocking walking_blocking(const MatmulKernel& kernel, const Machine& machine) {
  const RowGroups groups(kernel);
  const std::int64_t across = ceil_div(wanted_tasks(kernel, machine), groups.count);
  return {groups.rows, walking_cols, even_piece(kernel.k(), most_block_depth),
          round_up(ceil_div(kernel.n(), across), walking_cols)};
}

/// The f32 panels of a block stay in the L2 cache while its rows pass over them.
Blocking cached_blocking(const MatmulKernel& kernel, bool makes_panels, const Machine& machine) {
  const RowGroups groups(kernel);
  const std::int64_t panel_cols = machine.loops.matmul.panel_cols;
  const std::int64_t budget = machine.l2_bytes * 3 / 8 / std::int64_t{sizeof(float)};
  Blocking block;
  block.depth = even_piece(kernel.k(), most_block_depth);
  block.cols = even_piece(
      kernel.n(), std::min<std::int64_t>(budget / (block.depth * kernel.parts), 512), panel_cols);
  std::int64_t most_rows = most_block_rows;
  if (block.depth < kernel.k())
    most_rows = std::min(most_rows, budget / (block.cols * kernel.parts));
  if (has_interleaved_batches(kernel) && !makes_panels) most_rows = interleaved_rows;
  if (reading_of(kernel) == Reading::staged) {
    most_rows = std::min(most_rows, most_prepared_bytes / (kernel.k() * 4));
  }
  block.rows = even_piece(groups.rows, most_rows, strip_rows);

  // Panels that are made are made again for each block of rows, so then the columns are split
  // first. Otherwise the longer side is, which leaves each core the least to read.
  const std::int64_t wanted = wanted_tasks(kernel, machine);
  while (groups.count * ceil_div(groups.rows, block.rows) * ceil_div(kernel.n(), block.cols) <
         wanted) {
    const bool can_split_rows = block.rows > 2 * epilogue_rows;
    const bool prefers_rows = can_split_rows && !makes_panels && block.rows > block.cols;
    if (block.cols > panel_cols && !prefers_rows) {
      block.cols = even_piece(kernel.n(), block.cols - panel_cols, panel_cols);
    } else if (can_split_rows) {
      block.rows = even_piece(groups.rows, block.rows - strip_rows, strip_rows);
    } else {
      break;
    }
  }
  block.task_cols = block.cols;
  return block;
}

Blocking choose_blocking(const MatmulKernel& kernel, const PanelLayout* packed,
                         const Machine& machine) {
  if (packed == nullptr) return cached_blocking(kernel, true, machine);
  if (has_few_rows(kernel)) return streamed_blocking(kernel, machine);
  // Only columns are shared out then, so there must be enough for every task.
  const bool walks = RowGroups(kernel).rows <= most_walking_rows &&
                     kernel.n() >= machine.threads * tasks_per_thread * walking_cols;
  return walks ? walking_blocking(kernel, machine)
               : cached_blocking(kernel, packed->dtype != DType::f32, machine);
}

class MatmulThunk final : public Thunk {
 public:
  MatmulThunk(const MatmulKernel& kernel, const PanelLayout* packed, const Machine& machine)
      : kernel_(kernel),
        packed_(packed),
        loops_(machine.loops),
        streams_(packed != nullptr && has_few_rows(kernel)),
        stages_(reading_of(kernel) == Reading::staged),
        block_(choose_blocking(kernel, packed, machine)),
        // The extra line keeps the rows of a strip out of each other's cache sets.
        staged_stride_(round_up(kernel.k(), 16) + 16),
        sums_stride_(kernel.parts * block_.cols),
        bands_(kernel, {block_.rows, block_.task_cols,
                        stages_ ? block_.rows * staged_stride_ * 4 : 0, piece_rows}),
        epilogue_(plan_expr(kernel.epilogue, std::min(block_.cols, kernel.n()), loops_.region)) {
    if (!streams_ && !kernel.choices && kernel.parts == 1)
      finish_ = FinishPlan::of(kernel.epilogue);
    if (reading_of(kernel) == Reading::listed) {
      depth_offsets_.resize(kernel.k());
      list_offsets(kernel.lhs.layout.axes[2], 0, kernel.k(), depth_offsets_.data());
    }
    workspace_.reserve<std::byte>(static_cast<std::int64_t>(epilogue_.workspace_bytes));
    sums_ = workspace_.reserve<float>((keeps_sums() ? block_.rows : epilogue_rows) * sums_stride_);
    queue_ = workspace_.reserve<PrefetchQueue::Line>(PrefetchQueue::capacity);
    if (!uses_panels_in_place()) panels_ = workspace_.reserve<float>(block_.depth * sums_stride_);
  }

  std::size_t thread_workspace_bytes() const override { return workspace_.bytes(); }
  std::size_t shared_workspace_bytes() const override { return bands_.shared_workspace_bytes(); }

  bool run(const Frame& frame) const override {
    return bands_.run(
        frame,
        [&](const Band& band, std::int64_t row, std::int64_t rows, std::byte* /*workspace*/) {
          read_rows(frame, kernel_, loops_.region, band, row, rows,
                    part_at<float>(band.prepared, 0) + row * staged_stride_, staged_stride_);
        },
        [&](auto... block) { return run_task(frame, block...); });
  }

 private:
  /// The rows of lhs that are multiplied before an epilogue.
  struct Rows {
    const float* origin;
    std::int64_t count;
    std::array<std::int64_t, epilogue_rows> offsets;
  };

  /// The panels of a block: those of part p start `p * part_bytes` after `data`.
  struct Panels {
    const std::byte* data;
    std::int64_t panel_stride;
    std::int64_t part_bytes;
  };

  bool keeps_sums() const { return block_.depth < kernel_.k(); }
  bool uses_panels_in_place() const {
    return streams_ || (packed_ != nullptr && packed_->dtype == DType::f32);
  }

  std::int64_t part_bytes() const {
    return packed_ != nullptr ? packed_->panels_per_part() * packed_->panel_bytes() : 0;
  }

  Rows rows_at(const Frame& frame, const Band& band, std::int64_t first) const {
    Rows rows;
    // A last strip of one or two rows would wait on each multiply-add; see `multiply`.
    const std::int64_t left = band.rows - first;
    const bool leaves_few = left > epilogue_rows && left < epilogue_rows + strip_rows / 2;
    rows.count = leaves_few ? epilogue_rows - strip_rows : std::min(epilogue_rows, left);
    if (stages_) {
      rows.origin = part_at<float>(band.prepared, 0);
      for (std::int64_t i = 0; i < rows.count; ++i) rows.offsets[i] = (first + i) * staged_stride_;
    } else {
      rows.origin = part_at<float>(frame.origin(kernel_.lhs), 0);
      list_rows(kernel_, band, first, rows.count, rows.offsets.data());
    }
    return rows;
  }

  /// `tile` has the depth as its rows.
  Panels packed_panels(const Frame& frame, std::int64_t batch, const Tile& tile) const {
    const PanelLayout& layout = *packed_;
    const std::int64_t matrix =
        kernel_.rhs.layout.axes[0].offset_of(batch) / (layout.parts * layout.n * layout.k);
    const std::int64_t element = tile.col * layout.k + tile.row * layout.panel_cols;
    return {frame.storages[kernel_.rhs.storage] + matrix * layout.parts * part_bytes() +
                element * element_bytes(layout.dtype),
            layout.k * layout.panel_cols, part_bytes()};
  }

  /// Makes f32 panels in `buffer`: from narrow ones, or from a plain view.
  Panels make_panels(const Frame& frame, std::int64_t batch, const Tile& tile,
                     float* buffer) const {
    const std::int64_t panel_cols = loops_.matmul.panel_cols;
    const std::int64_t panel_size = tile.rows * panel_cols;
    const std::int64_t part_size = tile.rows * block_.cols;
    const compile::View& rhs = kernel_.rhs;
    for (std::int64_t part = 0; part < kernel_.parts; ++part) {
      float* panel = buffer + part * part_size;
      if (packed_ != nullptr) {
        const Panels narrow = packed_panels(frame, batch, tile);
        loops_.region.codecs[packed_->dtype].widen({narrow.data + part * narrow.part_bytes,
                                                    narrow.panel_stride, panel, panel_size,
                                                    ceil_div(tile.cols, panel_cols), panel_size});
        continue;
      }
      const Matrix source{batch_of(frame, rhs, batch).origin, rhs.dtype, rhs.layout.axes[2],
                          rhs.layout.axes[1]};
      for (std::int64_t col = 0; col < tile.cols; col += panel_cols, panel += panel_size) {
        const std::int64_t cols = std::min(panel_cols, tile.cols - col);
        // Left-over bytes could be subnormal floats, which are slow to multiply.
        if (cols < panel_cols) std::fill_n(panel, panel_size, 0.0F);
        read_tile(loops_.region, source,
                  {tile.row, tile.rows, part * kernel_.n() + tile.col + col, cols}, panel,
                  panel_cols);
      }
    }
    return {reinterpret_cast<std::byte*>(buffer), panel_size,
            part_size * std::int64_t{sizeof(float)}};
  }

  /// What goes on beside a product, and after it.
  struct Extras {
    PrefetchQueue& queue;
    Lookahead ahead;
    const Finish* finish = nullptr;
  };

  /// Adds the terms that `tile` covers to the sums of `rows`, one run of lhs at a time.
  void multiply(const Rows& rows, const Panels& panels, const Tile& tile, float* sums,
                Extras extras) const {
    const ProductLoop loop =
        streams_ ? loops_.matmul.stream[packed_->dtype] : loops_.matmul.multiply;
    const std::int64_t panel_cols = loops_.matmul.panel_cols;
    const std::int64_t panel_count = ceil_div(tile.cols, panel_cols);
    const std::int64_t row_bytes =
        panel_cols * element_bytes(streams_ ? packed_->dtype : DType::f32);
    const compile::Axis& depth = kernel_.lhs.layout.axes[2];
    const bool is_listed = !depth_offsets_.empty();
    const bool is_whole = stages_ || is_listed || depth.is_contiguous();
    const std::int64_t run = is_whole ? kernel_.k() : depth.inner_size();
    extras.queue.spread_over(rows.count, kernel_.parts * panel_count, tile.rows);
    for (std::int64_t done = 0, count = 0; done < tile.rows; done += count) {
      const std::int64_t first = tile.row + done;
      count = is_whole ? tile.rows : std::min(run - first % run, tile.rows - done);
      for (std::int64_t part = 0; part < kernel_.parts; ++part) {
        loop({.lhs = rows.origin + (is_listed  ? 0
                                    : is_whole ? first
                                               : depth.offset_of(first)),
              .lhs_row_offsets = rows.offsets.data(),
              .lhs_depth_offsets = is_listed ? &depth_offsets_[first] : nullptr,
              .panels = panels.data + part * panels.part_bytes + done * row_bytes,
              .panel_stride = panels.panel_stride,
              .panel_count = panel_count,
              .rows = rows.count,
              .depth = count,
              .out = sums + part * block_.cols,
              .out_stride = sums_stride_,
              .accumulate = first > 0,
              .upcoming = extras.queue.pending(),
              .finish = done + count == tile.rows ? extras.finish : nullptr,
              .ahead = extras.ahead.moved(done * extras.ahead.step + part * part_bytes()),
              .spare_cols = panel_count * panel_cols - tile.cols});
      }
    }
  }

  /// The block that a task takes after `tile`; it has no columns if there is none before `end`.
  Tile next_tile(const Tile& tile, std::int64_t end) const {
    const bool completes = tile.row + tile.rows == kernel_.k();
    const std::int64_t row = completes ? 0 : tile.row + tile.rows;
    const std::int64_t col = completes ? tile.col + tile.cols : tile.col;
    return {row, std::min(block_.depth, kernel_.k() - row), col, std::min(block_.cols, end - col)};
  }

  /// For the packed weights of `next`, while `band` passes over `tile`.
  Lookahead look_ahead_to(const Frame& frame, const Band& band, const Tile& tile,
                          const Tile& next) const {
    if (packed_ == nullptr || next.cols < tile.cols) return {};
    Lookahead ahead =
        look_ahead(packed_panels(frame, band.matrix, next).data,
                   next.rows * packed_->panel_bytes() / packed_->k, band.rows, tile.rows);
    ahead.panel_stride = packed_->panel_bytes();
    return ahead;
  }

  bool run_block(const Frame& frame, const Band& band, const Tile& tile, const Lookahead& ahead,
                 std::byte* workspace) const {
    Evaluator epilogue(epilogue_, loops_.region, frame, workspace);
    const bool completes = tile.row + tile.rows == kernel_.k();
    const Panels panels = uses_panels_in_place() ? packed_panels(frame, band.matrix, tile)
                                                 : make_panels(frame, band.matrix, tile,
                                                               part_at<float>(workspace, panels_));
    bool is_good = true;
    for (std::int64_t row = 0, done = 0; row < band.rows; row += done) {
      const Rows rows = rows_at(frame, band, row);
      done = rows.count;
      const Tile results{band.matrix * kernel_.m() + band.row + row, rows.count, tile.col,
                         tile.cols};
      float* sums = part_at<float>(workspace, sums_) + (keeps_sums() ? row * sums_stride_ : 0);
      PrefetchQueue queue(part_at<PrefetchQueue::Line>(workspace, queue_));
      const Lookahead share = ahead.moved(row / strip_rows * ahead.strip_stride);
      if (completes && finish_) {
        std::array<std::int64_t, 2 * epilogue_rows> offsets;
        const Finish finish = finish_->at(frame, results, offsets.data());
        multiply(rows, panels, tile, sums, {queue, share, &finish});
        finish_->complete(finish, results, loops_.region);
        continue;
      }
      if (completes && !streams_ && !kernel_.choices) epilogue.queue_accesses(results, queue);
      multiply(rows, panels, tile, sums, {queue, share});
      if (!completes) continue;
      band.for_each_run(row, rows.count, kernel_.m(), [&](auto at, auto first, auto count) {
        is_good &= epilogue.run({first, count, tile.col, tile.cols},
                                {sums + (at - row) * sums_stride_, sums_stride_, block_.cols});
      });
    }
    return is_good;
  }

  bool run_task(const Frame& frame, const Band& band, std::int64_t col,
                std::byte* workspace) const {
    const std::int64_t end = std::min(col + block_.task_cols, kernel_.n());
    for (Tile tile{0, block_.depth, col, std::min(block_.cols, end - col)}; tile.cols > 0;) {
      const Tile next = next_tile(tile, end);
      if (!run_block(frame, band, tile, look_ahead_to(frame, band, tile, next), workspace))
        return false;
      tile = next;
    }
    return true;
  }

  const MatmulKernel& kernel_;
  const PanelLayout* packed_;
  const SimdLoops& loops_;
  bool streams_;
  bool stages_;
  Blocking block_;
  std::int64_t staged_stride_;
  std::int64_t sums_stride_;
  Bands bands_;
  ExprPlan epilogue_;
  std::optional<FinishPlan> finish_;  ///< If there is one, it replaces `epilogue_`.
  std::vector<std::int64_t> depth_offsets_;
  WorkspacePlan workspace_;  ///< The epilogue's part comes first.
  std::size_t sums_ = 0;
  std::size_t queue_ = 0;
  std::size_t panels_ = 0;
};

}  // namespace

bool has_few_rows(const MatmulKernel& kernel) {
  return RowGroups(kernel).rows <= most_streamed_rows;
}

std::unique_ptr<Thunk> plan_matmul(const MatmulKernel& kernel, const PanelLayout* packed,
                                   const Machine& machine) {
  return std::make_unique<MatmulThunk>(kernel, packed, machine);
}

}  // namespace warploom::cpu
