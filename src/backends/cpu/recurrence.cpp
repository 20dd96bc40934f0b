#include <algorithm>

#include "backends/cpu/routines.h"
#include "ir/routine.h"

namespace warploom::cpu {
namespace {

using ir::Recurrence;

/// With fewer products than this for each thread, a step is over before threads could meet.
constexpr std::int64_t least_shared_products = 32 << 10;

/// Rows [row, row + rows) and units [unit, unit + units) of one direction.
struct Share {
  std::int64_t direction, row, rows, unit, units;
};

/// Directions and rows are independent, so threads take those where there are enough and the weight
/// is small. Otherwise they divide the units, and meet after each token.
class RecurrenceThunk final : public Thunk {
 public:
  RecurrenceThunk(const compile::RoutineKernel& kernel, const Machine& machine)
      : kernel_(kernel),
        op_(static_cast<const Recurrence&>(*kernel.op)),
        loops_(machine.loops.sequence),
        batch_(kernel.results.back().size(0)),
        tokens_(kernel.results.back().size(1)),
        hidden_(kernel.results.back().size(3)),
        carried_(op_.directions() * batch_ * hidden_),
        share_rows_(ceil_div(batch_, ceil_div(machine.threads, op_.directions()))),
        share_units_(hidden_) {
    const std::int64_t threads = ceil_div(machine.threads, op_.directions());
    const std::int64_t weights = op_.gates() * hidden_ * hidden_;
    const std::int64_t pieces = std::min(threads, batch_ * weights / least_shared_products);
    if (pieces > 1 && (batch_ < pieces || weights * element_bytes(DType::f32) > machine.l2_bytes)) {
      share_rows_ = batch_;
      share_units_ = round_up(ceil_div(hidden_, pieces), 16);
    }
    states_at_ = workspace_.reserve<float>(2 * carried_);
    reset_at_ = workspace_.reserve<float>(carried_);
    recalled_at_ = workspace_.reserve<float>(op_.gates() * carried_);
  }

  std::size_t thread_workspace_bytes() const override { return 0; }
  std::size_t shared_workspace_bytes() const override { return workspace_.bytes(); }

  bool run(const Frame& frame) const override {
    if (!all_within(frame, kernel_.inputs[Recurrence::lengths], tokens_)) return false;
    initialise(frame, Recurrence::initial_hidden, state(frame, 0));
    if (op_.cell == Recurrence::Cell::lstm) {
      initialise(frame, Recurrence::initial_cell, floats_of(frame, kernel_.results[1]));
    }
    if (share_units_ >= hidden_) {
      for_each_share(frame, [&](const Share& share) {
        for (std::int64_t step = 0; step < tokens_; ++step) {
          if (!op_.linear_before_reset) reset(frame, share, step);
          advance(frame, share, step);
        }
      });
    } else {
      for (std::int64_t step = 0; step < tokens_; ++step) {
        if (!op_.linear_before_reset) {
          for_each_share(frame, [&](const Share& share) { reset(frame, share, step); });
        }
        for_each_share(frame, [&](const Share& share) { advance(frame, share, step); });
      }
    }
    std::copy_n(state(frame, tokens_), carried_, floats_of(frame, kernel_.results[0]));
    return true;
  }

 private:
  template <typename Work>
  void for_each_share(const Frame& frame, const Work& work) const {
    const std::int64_t down = ceil_div(batch_, share_rows_),
                       across = ceil_div(hidden_, share_units_);
    frame.pool->run(op_.directions() * down * across, [&](std::int64_t task, int /*thread*/) {
      const std::int64_t row = task / across % down * share_rows_,
                         unit = task % across * share_units_;
      work(Share{task / across / down, row, std::min(share_rows_, batch_ - row), unit,
                 std::min(share_units_, hidden_ - unit)});
    });
  }

  void initialise(const Frame& frame, Recurrence::Operand operand, float* to) const {
    if (const auto* given = elements<float>(frame, kernel_.inputs[operand])) {
      std::copy_n(given, carried_, to);
    } else {
      std::fill_n(to, carried_, 0.F);
    }
  }

  /// The hidden states before `step`. Two sets take turns, as each unit reads all the others.
  float* state(const Frame& frame, std::int64_t step) const {
    return part_at<float>(frame.shared_workspace, states_at_) + step % 2 * carried_;
  }

  /// Multiplies `states` by the share's rows of one gate's weight.
  void recall(const Frame& frame, const Share& share, const float* states,
              std::int64_t gate) const {
    const std::int64_t first = share.direction * batch_ + share.row, width = op_.gates() * hidden_;
    const std::int64_t col = gate * hidden_ + share.unit;
    loops_.dots({.x = states + first * hidden_,
                 .weight = elements<float>(frame, kernel_.inputs[Recurrence::weight]) +
                           (share.direction * width + col) * hidden_,
                 .rows = share.rows,
                 .cols = share.units,
                 .depth = hidden_,
                 .out = part_at<float>(frame.shared_workspace, recalled_at_) + first * width + col,
                 .out_stride = width});
  }

  std::int64_t length(const Frame& frame, std::int64_t row) const {
    const auto* lengths = elements<std::int32_t>(frame, kernel_.inputs[Recurrence::lengths]);
    return lengths != nullptr ? lengths[row] : tokens_;
  }

  /// Where a row's token of this step is among [batch, tokens, directions]. Padding comes last.
  std::int64_t place(const Frame& frame, const Share& share, std::int64_t row,
                     std::int64_t step) const {
    const std::int64_t valid = length(frame, row);
    if (op_.is_reversed(share.direction) && step < valid) step = valid - 1 - step;
    return (row * tokens_ + step) * op_.directions() + share.direction;
  }

  /// `states` are those that the result goes among.
  CellUpdate update_of(const Frame& frame, const Share& share, std::int64_t row, std::int64_t step,
                       float* states) const {
    const bool is_lstm = op_.cell == Recurrence::Cell::lstm;
    const std::int64_t index = share.direction * batch_ + row, width = op_.gates() * hidden_;
    const std::int64_t at = index * hidden_ + share.unit;
    const auto& extra =
        kernel_.inputs[is_lstm ? Recurrence::peepholes : Recurrence::candidate_bias];
    return {.projected = elements<float>(frame, kernel_.inputs[Recurrence::projected]) +
                         place(frame, share, row, step) * width + share.unit,
            .recalled =
                part_at<float>(frame.shared_workspace, recalled_at_) + index * width + share.unit,
            .extra = extra ? elements<float>(frame, extra) + share.direction * extra->size(1) +
                                 share.unit
                           : nullptr,
            .old = state(frame, step) + at,
            .cell = is_lstm ? floats_of(frame, kernel_.results[1]) + at : nullptr,
            .out = states + at,
            .hidden = hidden_,
            .count = share.units,
            .activations = op_.activations,
            .clip = static_cast<float>(op_.clip),
            .linear_before_reset = op_.linear_before_reset,
            .coupled_gates = op_.coupled_gates};
  }

  /// The first half of a GRU whose candidate is projected from the reset state.
  void reset(const Frame& frame, const Share& share, std::int64_t step) const {
    recall(frame, share, state(frame, step), 0);
    for (std::int64_t row = share.row; row < share.row + share.rows; ++row) {
      loops_.reset(
          update_of(frame, share, row, step, part_at<float>(frame.shared_workspace, reset_at_)));
    }
  }

  void advance(const Frame& frame, const Share& share, std::int64_t step) const {
    if (op_.linear_before_reset) {
      // Taking the gates back and forth finds the end of a large weight still in the cache.
      for (std::int64_t gate = 0; gate < op_.gates(); ++gate) {
        recall(frame, share, state(frame, step), step % 2 == 0 ? gate : op_.gates() - 1 - gate);
      }
    } else {
      recall(frame, share, state(frame, step), 1);
      recall(frame, share, part_at<float>(frame.shared_workspace, reset_at_), 2);
    }
    const CellLoop loop = op_.cell == Recurrence::Cell::lstm  ? loops_.lstm
                          : op_.cell == Recurrence::Cell::gru ? loops_.gru
                                                              : loops_.rnn;
    for (std::int64_t row = share.row; row < share.row + share.rows; ++row) {
      const CellUpdate update = update_of(frame, share, row, step, state(frame, step + 1));
      float* output = floats_of(frame, kernel_.results.back()) +
                      place(frame, share, row, step) * hidden_ + share.unit;
      if (step < length(frame, row)) {
        loop(update);
        std::copy_n(update.out, share.units, output);
      } else {
        std::copy_n(update.old, share.units, update.out);
        std::fill_n(output, share.units, 0.F);
      }
    }
  }

  const compile::RoutineKernel& kernel_;
  const Recurrence& op_;
  SequenceLoops loops_;
  std::int64_t batch_, tokens_, hidden_;
  std::int64_t carried_;  ///< The elements of all hidden states.
  std::int64_t share_rows_, share_units_;
  WorkspacePlan workspace_;
  std::size_t states_at_ = 0, reset_at_ = 0, recalled_at_ = 0;
};

}  // namespace

std::unique_ptr<Thunk> plan_recurrence(const compile::RoutineKernel& kernel,
                                       const Machine& machine) {
  return std::make_unique<RecurrenceThunk>(kernel, machine);
}

}  // namespace warploom::cpu
