#include "backends/cpu/quantised_matmul.h"

#include <algorithm>
#include <array>

#include "backends/cpu/bands.h"
#include "backends/cpu/evaluator.h"
#include "backends/cpu/quantised_packing.h"

namespace warploom::cpu {
namespace {

using compile::MatmulKernel;

/// The results of a task stay in cache until its epilogue has run.
constexpr std::int64_t most_task_results = 8192;
/// The rows that one task encodes.
constexpr std::int64_t quantised_piece_rows = 8;
/// Multiply-adds: less work than this is not worth handing to another thread.
constexpr std::int64_t least_quantised_work = 1 << 16;
constexpr std::int64_t quantised_tasks_per_thread = 4;
/// So few rows are bound by memory, which a core reads faster from several places at once.
constexpr std::int64_t most_quantised_streamed_rows = 8;
constexpr std::int64_t most_streams = 4;
static_assert(most_quantised_streamed_rows * most_streams <= most_band_rows);

std::int64_t band_rows(std::int64_t rows) {
  return std::min(rows, even_piece(rows, most_band_rows, quantised_piece_rows));
}

/// The result columns of one task, which has all the rows of a band.
std::int64_t task_cols(const MatmulKernel& kernel, std::int64_t band_rows, const Machine& machine) {
  const std::int64_t work = kernel.batch() * kernel.m() * kernel.rhs.size(1) * kernel.k();
  const std::int64_t most_tasks =
      machine.threads == 1 ? 1 : machine.threads * quantised_tasks_per_thread;
  const std::int64_t tasks = std::clamp<std::int64_t>(work / least_quantised_work, 1, most_tasks);
  const RowGroups groups(kernel);
  const std::int64_t across = ceil_div(tasks, groups.count * ceil_div(groups.rows, band_rows));
  const std::int64_t panel_cols = machine.loops.quantised.panel_cols;
  const std::int64_t most_cols = std::min(round_up(ceil_div(kernel.n(), across), panel_cols),
                                          most_task_results / (band_rows * kernel.parts));
  return even_piece(kernel.n(), most_cols, panel_cols);
}

/// Encodes bands of rows, and then multiplies each by all the panels. Both operands are read in
/// order and used many times for each byte, so neither needs blocking for the caches.
class QuantisedMatmulThunk final : public Thunk {
 public:
  QuantisedMatmulThunk(const MatmulKernel& kernel, const Machine& machine)
      : kernel_(kernel),
        region_loops_(machine.loops.region),
        loops_(machine.loops.quantised.for_format(kernel.rhs.dtype)),
        panels_(kernel.rhs.dtype, kernel.rhs.layout.shape(), kernel.parts, machine),
        band_rows_(band_rows(RowGroups(kernel).rows)),
        task_cols_(task_cols(kernel, band_rows_, machine)),
        bands_(kernel, {band_rows_, task_cols_,
                        round_up(band_rows_ * kernel.k() / loops_.slice_depth * loops_.slice_bytes,
                                 cache_line),
                        quantised_piece_rows}),
        epilogue_(plan_expr(kernel.epilogue, std::min(task_cols_, kernel.n()), region_loops_)) {
    workspace_.reserve<std::byte>(static_cast<std::int64_t>(epilogue_.workspace_bytes));
    sums_ = workspace_.reserve<float>(band_rows_ * kernel.parts * task_cols_);
    if (!has_float_rows()) staged_ = workspace_.reserve<float>(quantised_piece_rows * kernel.k());
    if (panels_.is_expanded) expanded_ = workspace_.reserve<std::byte>(panels_.panel_bytes);
  }

  std::size_t thread_workspace_bytes() const override { return workspace_.bytes(); }
  std::size_t shared_workspace_bytes() const override { return bands_.shared_workspace_bytes(); }

  bool run(const Frame& frame) const override {
    return bands_.run(
        frame, [&](auto... piece) { encode(frame, piece...); },
        [&](auto... block) { return multiply(frame, block...); });
  }

 private:
  bool has_float_rows() const {
    return kernel_.lhs.dtype == DType::f32 && kernel_.lhs.layout.axes[2].is_contiguous();
  }

  /// Encodes a piece of `band`, from its row `first` on.
  void encode(const Frame& frame, const Band& band, std::int64_t first, std::int64_t rows,
              std::byte* workspace) const {
    const std::int64_t k = kernel_.k();
    auto* staged = part_at<float>(workspace, staged_);
    std::array<std::int64_t, quantised_piece_rows> offsets{};
    if (has_float_rows()) {
      list_rows(kernel_, band, first, rows, offsets.data());
    } else {
      read_rows(frame, kernel_, region_loops_, band, first, rows, staged, k);
    }
    for (std::int64_t i = 0; i < rows; ++i) {
      const float* values = has_float_rows()
                                ? part_at<float>(frame.origin(kernel_.lhs), 0) + offsets[i]
                                : staged + i * k;
      loops_.encode({values, k, band.prepared, first + i, band.rows});
    }
  }

  const std::byte* panel_at(const Frame& frame, std::int64_t panel, std::byte* workspace) const {
    const std::byte* weight = frame.storages[kernel_.rhs.storage];
    if (!panels_.is_expanded) return weight + panel * panels_.panel_bytes;
    panels_.pack(panels_, weight, panel, workspace + expanded_);
    return workspace + expanded_;
  }

  bool multiply(const Frame& frame, const Band& band, std::int64_t col,
                std::byte* workspace) const {
    const std::int64_t cols = std::min(task_cols_, kernel_.n() - col);
    const std::int64_t stride = kernel_.parts * task_cols_;
    std::int64_t panel = (band.matrix * panels_.across + col / panels_.cols) * kernel_.parts;
    auto* sums = part_at<float>(workspace, sums_);
    // Each stream is a run of neighbouring panels, so that its prefetches lead into the next.
    const std::int64_t streams =
        loops_.takes_many_panels && band.rows <= most_quantised_streamed_rows ? most_streams : 1;
    const std::int64_t stream_panels = ceil_div(cols, panels_.cols * streams);
    const std::int64_t stream_cols = stream_panels * panels_.cols;
    const std::int64_t stream_bytes = stream_panels * kernel_.parts * panels_.panel_bytes;
    for (std::int64_t done = 0; done < stream_cols; done += panels_.cols) {
      for (int part = 0; part < kernel_.parts; ++part, ++panel) {
        loops_.multiply({band.prepared, band.rows, kernel_.k(), panel_at(frame, panel, workspace),
                         sums + part * task_cols_ + done, stride,
                         ceil_div(cols - done, stream_cols), stream_bytes, stream_cols,
                         loops_.levels});
      }
    }
    Evaluator epilogue(epilogue_, region_loops_, frame, workspace);
    bool is_good = true;
    band.for_each_run(0, band.rows, kernel_.m(), [&](auto at, auto row, auto rows) {
      is_good &= epilogue.run({row, rows, col, cols}, {sums + at * stride, stride, task_cols_});
    });
    return is_good;
  }

  const MatmulKernel& kernel_;
  const RegionLoops& region_loops_;
  FormatLoops loops_;
  QuantisedPanels panels_;
  std::int64_t band_rows_;
  std::int64_t task_cols_;
  Bands bands_;
  ExprPlan epilogue_;
  WorkspacePlan workspace_;  ///< The epilogue's part comes first.
  std::size_t sums_ = 0;
  std::size_t staged_ = 0;
  std::size_t expanded_ = 0;
};

}  // namespace

std::unique_ptr<Thunk> plan_quantised_matmul(const MatmulKernel& kernel, const Machine& machine) {
  return std::make_unique<QuantisedMatmulThunk>(kernel, machine);
}

}  // namespace warploom::cpu
