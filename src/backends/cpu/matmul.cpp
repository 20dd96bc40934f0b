#include "backends/cpu/matmul.h"

#include <algorithm>
#include <array>

#include "backends/cpu/bands.h"
#include "backends/cpu/evaluator.h"

namespace warploom::cpu {
namespace {

using compile::MatmulKernel;

constexpr std::int64_t most_streamed_rows = 24;
constexpr std::int64_t most_streamed_cols = 1024;
constexpr std::int64_t most_block_depth = 768;
constexpr std::int64_t most_block_rows = 768;
/// Enough for a transposing store to fill cache lines, and few enough to stay in cache.
constexpr std::int64_t epilogue_rows = 4 * strip_rows;
/// The sums leave the registers after each run of adjacent lhs elements, so short runs are copied;
/// less often for a result so narrow that a copy would be used only once or twice.
constexpr std::int64_t shortest_run = 48;
constexpr std::int64_t shortest_narrow_run = 16;
constexpr std::int64_t most_narrow_cols = 128;
/// The rows that one task copies.
constexpr std::int64_t piece_rows = 32;
/// Multiply-adds: less work than this is not worth handing to another thread.
constexpr std::int64_t least_task_work = 1 << 18;
constexpr std::int64_t tasks_per_thread = 4;

/// A task computes `rows` by `cols` results of every part, `depth` terms of their sums at a time.
struct Blocking {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t depth = 0;
};

/// The kernels read f32 rows wherever they lie, whole or in long runs, as a convolution's windows
/// are. Any other lhs is first copied to that form.
bool needs_staging(const MatmulKernel& kernel) {
  const compile::View& lhs = kernel.lhs;
  const compile::Axis& depth = lhs.layout.axes[2];
  const std::int64_t shortest = kernel.n() <= most_narrow_cols ? shortest_narrow_run : shortest_run;
  const bool has_runs = depth.stride() == 1 && depth.runs().back().size >= shortest;
  return lhs.dtype != DType::f32 || !(depth.is_contiguous() || has_runs);
}

std::int64_t wanted_tasks(const MatmulKernel& kernel, const Machine& machine) {
  // Below a strip of rows, the time goes into reading rhs.
  const std::int64_t work =
      kernel.batch() * std::max(kernel.m(), strip_rows) * kernel.rhs.size(1) * kernel.k();
  const std::int64_t most = machine.threads == 1 ? 1 : machine.threads * tasks_per_thread;
  return std::clamp<std::int64_t>(work / least_task_work, 1, most);
}

Blocking streamed_blocking(const MatmulKernel& kernel, const Machine& machine) {
  const std::int64_t across = ceil_div(wanted_tasks(kernel, machine), kernel.batch());
  const std::int64_t cols = std::min(ceil_div(kernel.n(), across), most_streamed_cols);
  return {kernel.m(), round_up(cols, machine.loops.matmul.panel_cols), kernel.k()};
}

/// The f32 panels of a block stay in the L2 cache while its rows pass over them.
Blocking cached_blocking(const MatmulKernel& kernel, const Machine& machine) {
  const std::int64_t panel_cols = machine.loops.matmul.panel_cols;
  const std::int64_t budget = machine.l2_bytes * 3 / 8 / std::int64_t{sizeof(float)};
  Blocking block;
  block.depth = even_piece(kernel.k(), most_block_depth);
  block.cols = even_piece(
      kernel.n(), std::min<std::int64_t>(budget / (block.depth * kernel.parts), 512), panel_cols);
  std::int64_t most_rows = most_block_rows;
  if (block.depth < kernel.k())
    most_rows = std::min(most_rows, budget / (block.cols * kernel.parts));
  if (needs_staging(kernel)) {
    most_rows = std::min(most_rows, most_prepared_bytes / (kernel.k() * 4));
  }
  block.rows = even_piece(kernel.m(), most_rows, strip_rows);

  // Panels are made again for each block of rows, so the columns are split first.
  const std::int64_t wanted = wanted_tasks(kernel, machine);
  while (kernel.batch() * ceil_div(kernel.m(), block.rows) * ceil_div(kernel.n(), block.cols) <
         wanted) {
    if (block.cols > panel_cols) {
      block.cols = even_piece(kernel.n(), block.cols - panel_cols, panel_cols);
    } else if (block.rows > 2 * epilogue_rows) {
      block.rows = even_piece(kernel.m(), block.rows - strip_rows, strip_rows);
    } else {
      break;
    }
  }
  return block;
}

class MatmulThunk final : public Thunk {
 public:
  MatmulThunk(const MatmulKernel& kernel, const PanelLayout* packed, const Machine& machine)
      : kernel_(kernel),
        packed_(packed),
        loops_(machine.loops),
        streams_(packed != nullptr && has_few_rows(kernel)),
        stages_(needs_staging(kernel)),
        block_(streams_ ? streamed_blocking(kernel, machine) : cached_blocking(kernel, machine)),
        // The extra line keeps the rows of a strip out of each other's cache sets.
        staged_stride_(round_up(kernel.k(), 16) + 16),
        sums_stride_(kernel.parts * block_.cols),
        bands_(kernel, {block_.rows, block_.cols, stages_ ? block_.rows * staged_stride_ * 4 : 0,
                        piece_rows}),
        epilogue_(plan_expr(kernel.epilogue, std::min(block_.cols, kernel.n()), loops_.region)) {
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
          read_tile(loops_.region, batch_of(frame, kernel_.lhs, band.batch),
                    {band.row + row, rows, 0, kernel_.k()},
                    part_at<float>(band.prepared, 0) + row * staged_stride_, staged_stride_);
        },
        [&](auto... block) { return run_block(frame, block...); });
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

  Rows rows_at(const Frame& frame, const Band& band, std::int64_t first) const {
    Rows rows;
    rows.count = std::min(epilogue_rows, band.rows - first);
    if (stages_) {
      rows.origin = part_at<float>(band.prepared, 0);
      for (std::int64_t i = 0; i < rows.count; ++i) rows.offsets[i] = (first + i) * staged_stride_;
    } else {
      const Matrix lhs = batch_of(frame, kernel_.lhs, band.batch);
      rows.origin = part_at<float>(lhs.origin, 0);
      list_offsets(lhs.rows, band.row + first, rows.count, rows.offsets.data());
    }
    return rows;
  }

  /// `tile` has the depth as its rows.
  Panels packed_panels(const Frame& frame, std::int64_t batch, const Tile& tile) const {
    const PanelLayout& layout = *packed_;
    const std::int64_t part_bytes = layout.panels_per_part() * layout.panel_bytes();
    const std::int64_t matrix =
        kernel_.rhs.layout.axes[0].offset_of(batch) / (layout.parts * layout.n * layout.k);
    const std::int64_t element = tile.col * layout.k + tile.row * layout.panel_cols;
    return {frame.storages[kernel_.rhs.storage] + matrix * layout.parts * part_bytes +
                element * element_bytes(layout.dtype),
            layout.k * layout.panel_cols, part_bytes};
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

  /// Adds the terms that `tile` covers to the sums of `rows`, one run of lhs at a time.
  void multiply(const Rows& rows, const Panels& panels, const Tile& tile, float* sums,
                PrefetchQueue& queue) const {
    const ProductLoop loop =
        streams_ ? loops_.matmul.stream[packed_->dtype] : loops_.matmul.multiply;
    const std::int64_t panel_cols = loops_.matmul.panel_cols;
    const std::int64_t row_bytes =
        panel_cols * element_bytes(streams_ ? packed_->dtype : DType::f32);
    const compile::Axis& depth = kernel_.lhs.layout.axes[2];
    const bool is_whole = stages_ || depth.is_contiguous();
    const std::int64_t run = is_whole ? kernel_.k() : depth.runs().back().size;
    for (std::int64_t done = 0, count = 0; done < tile.rows; done += count) {
      const std::int64_t first = tile.row + done;
      count = is_whole ? tile.rows : std::min(run - first % run, tile.rows - done);
      for (std::int64_t part = 0; part < kernel_.parts; ++part) {
        loop({.lhs = rows.origin + (is_whole ? first : depth.offset_of(first)),
              .lhs_row_offsets = rows.offsets.data(),
              .panels = panels.data + part * panels.part_bytes + done * row_bytes,
              .panel_stride = panels.panel_stride,
              .panel_count = ceil_div(tile.cols, panel_cols),
              .rows = rows.count,
              .depth = count,
              .out = sums + part * block_.cols,
              .out_stride = sums_stride_,
              .accumulate = first > 0,
              .upcoming = queue.pending()});
      }
    }
  }

  bool run_block(const Frame& frame, const Band& band, std::int64_t col,
                 std::byte* workspace) const {
    const std::int64_t cols = std::min(block_.cols, kernel_.n() - col);
    Evaluator epilogue(epilogue_, loops_.region, frame, workspace);
    for (std::int64_t done = 0; done < kernel_.k(); done += block_.depth) {
      const Tile tile{done, std::min(block_.depth, kernel_.k() - done), col, cols};
      const bool completes = done + tile.rows == kernel_.k();
      const Panels panels =
          uses_panels_in_place()
              ? packed_panels(frame, band.batch, tile)
              : make_panels(frame, band.batch, tile, part_at<float>(workspace, panels_));
      for (std::int64_t row = 0; row < band.rows; row += epilogue_rows) {
        const Rows rows = rows_at(frame, band, row);
        const Tile results{band.batch * kernel_.m() + band.row + row, rows.count, col, cols};
        float* sums = part_at<float>(workspace, sums_) + (keeps_sums() ? row * sums_stride_ : 0);
        PrefetchQueue queue(part_at<PrefetchQueue::Line>(workspace, queue_));
        if (completes && !streams_) epilogue.queue_accesses(results, queue);
        queue.spread_over(rows.count, kernel_.parts * ceil_div(cols, loops_.matmul.panel_cols),
                          tile.rows);
        multiply(rows, panels, tile, sums, queue);
        if (completes && !epilogue.run(results, {sums, sums_stride_, block_.cols})) return false;
      }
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
  WorkspacePlan workspace_;  ///< The epilogue's part comes first.
  std::size_t sums_ = 0;
  std::size_t queue_ = 0;
  std::size_t panels_ = 0;
};

}  // namespace

bool has_few_rows(const MatmulKernel& kernel) { return kernel.m() <= most_streamed_rows; }

std::unique_ptr<Thunk> plan_matmul(const MatmulKernel& kernel, const PanelLayout* packed,
                                   const Machine& machine) {
  return std::make_unique<MatmulThunk>(kernel, packed, machine);
}

}  // namespace warploom::cpu
