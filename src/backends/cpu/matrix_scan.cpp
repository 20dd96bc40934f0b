#include <algorithm>

#include "backends/cpu/routines.h"
#include "ir/routine.h"

namespace warploom::cpu {
namespace {

using Scan = ir::MatrixScan;

/// A task takes a few columns of one head through all tokens, with their matrix in the L1 cache.
class MatrixScanThunk final : public Thunk {
 public:
  MatrixScanThunk(const compile::RoutineKernel& kernel, const Machine& machine)
      : kernel_(kernel),
        op_(static_cast<const Scan&>(*kernel.op)),
        loops_(machine.loops.sequence),
        batch_(kernel.inputs[Scan::starts].value_or(kernel.results[1]).size(0)),
        tokens_(kernel.results[1].size(1)),
        groups_(kernel.inputs[Scan::keys]->size(2)),
        heads_(kernel.results[0].size(1)),
        d_(kernel.results[0].size(2)),
        e_(kernel.results[0].size(3)) {
    // With heads to spare, one thread takes whole rows of a matrix, which are adjacent in memory.
    task_cols_ = batch_ * heads_ >= 4 * std::int64_t{machine.threads} ? e_ : loops_.scan_cols;
  }

  std::size_t thread_workspace_bytes() const override {
    return std::max(d_, 2 * ceil_div(e_, loops_.scan_cols)) * loops_.scan_cols * sizeof(float);
  }

  bool run(const Frame& frame) const override {
    if (!all_within(frame, kernel_.inputs[Scan::lengths], tokens_) ||
        !all_within(frame, kernel_.inputs[Scan::slots], kernel_.results[0].size(0) - 1)) {
      return false;
    }
    const auto* lengths = elements<std::int32_t>(frame, kernel_.inputs[Scan::lengths]);
    const auto* starts = elements<std::int32_t>(frame, kernel_.inputs[Scan::starts]);
    for (std::int64_t row = 0; starts != nullptr && row < batch_; ++row) {
      if (starts[row] < 0 || starts[row] > tokens_ - lengths[row]) return false;
    }
    const std::int64_t pieces = ceil_div(e_, task_cols_);
    frame.pool->run(batch_ * heads_ * pieces, [&](std::int64_t task, int thread) {
      const std::int64_t first = task % pieces * task_cols_, end = std::min(first + task_cols_, e_);
      const std::int64_t row = task / pieces / heads_;
      const std::int64_t length = lengths != nullptr ? lengths[row] : tokens_;
      const std::int64_t cols = length == 1 ? task_cols_ : loops_.scan_cols;
      for (std::int64_t col = first; col < end; col += cols) {
        scan(frame, thread, row, task / pieces % heads_, col, std::min(cols, end - col));
      }
    });
    return true;
  }

 private:
  void scan(const Frame& frame, int thread, std::int64_t row, std::int64_t head, std::int64_t col,
            std::int64_t cols) const {
    const auto floats = [&](Scan::Operand operand) {
      return elements<float>(frame, kernel_.inputs[operand]);
    };
    const auto entry = [&](Scan::Operand operand, std::int64_t otherwise) -> std::int64_t {
      const auto* entries = elements<std::int32_t>(frame, kernel_.inputs[operand]);
      return entries != nullptr ? entries[row] : otherwise;
    };
    const std::int64_t matrix = (entry(Scan::slots, row) * heads_ + head) * d_ * e_ + col;
    const std::int64_t first = entry(Scan::starts, row * tokens_);
    const std::int64_t key = (first * groups_ + head / (heads_ / groups_)) * d_;
    const std::int64_t factor = first * heads_ + head;
    const bool resumes = kernel_.inputs[Scan::state] && entry(Scan::resume, 1) != 0;
    const ColumnScan columns{.start = resumes ? floats(Scan::state) + matrix : nullptr,
                             .end = floats_of(frame, kernel_.results[0]) + matrix,
                             .scratch = part_at<float>(frame.workspace(thread), 0),
                             .tokens = entry(Scan::lengths, tokens_),
                             .d = d_,
                             .e = e_,
                             .cols = cols,
                             .queries = floats(Scan::queries) + key,
                             .keys = floats(Scan::keys) + key,
                             .key_stride = groups_ * d_,
                             .log_decay = floats(Scan::log_decay) + factor,
                             .rate = floats(Scan::rate) + factor,
                             .heads = heads_,
                             .values = floats(Scan::values) + factor * e_ + col,
                             .output = floats_of(frame, kernel_.results[1]) + factor * e_ + col};
    if (columns.tokens > 0 || !op_.in_place) {
      (op_.is_delta_rule ? loops_.delta_rule : loops_.mamba2_scan)(columns);
    }
    for (std::int64_t t = columns.tokens; t < tokens_ && !kernel_.inputs[Scan::starts]; ++t) {
      std::fill_n(columns.output + t * heads_ * e_, columns.cols, 0.F);
    }
  }

  const compile::RoutineKernel& kernel_;
  const Scan& op_;
  SequenceLoops loops_;
  std::int64_t batch_, tokens_, groups_, heads_, d_, e_;
  std::int64_t task_cols_ = 0;
};

}  // namespace

std::unique_ptr<Thunk> plan_matrix_scan(const compile::RoutineKernel& kernel,
                                        const Machine& machine) {
  return std::make_unique<MatrixScanThunk>(kernel, machine);
}

}  // namespace warploom::cpu
