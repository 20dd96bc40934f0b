// The steps of an evaluator that run as chains.

#include <algorithm>

#include "backends/cpu/evaluator.h"

namespace warploom::cpu {

/// For f32 rows, without their subscripts. `offsets` is used if no stride describes them.
ChainRows Evaluator::rows_of(const compile::Access& access, const Tile& tile,
                             std::int64_t* offsets) const {
  float* first = part_at<float>(frame_.storages[access.view.storage], 0) + access.view.offset();
  const compile::Axis& rows = access.rows();
  if (rows.is_simple() && access.subscripts.empty()) {
    return {first + tile.row * rows.stride() + tile.col, rows.stride()};
  }
  list_offsets(rows, tile.row, tile.rows, offsets);
  return {first + tile.col, 0, offsets};
}

bool Evaluator::find_source(const Step& step, const Tile& tile, ChainRows& source) const {
  if (step.access.view.storage == compile::no_storage) {
    const TileValue& value = values_[step.inputs[0]];
    source = {const_cast<float*>(static_cast<const float*>(value.data)), value.row_stride};
    return true;
  }
  source = rows_of(step.access, tile, offsets_);
  const int* input = step.subscript_inputs().data();
  for (const compile::Subscript& subscript : step.access.subscripts) {
    const std::int64_t limit = subscript.limit, stride = subscript.stride;
    const TileValue& indices = values_[*input++];
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      const auto index = static_cast<const std::int64_t*>(indices.data)[row * indices.row_stride];
      if (index < 0 || index >= limit) return false;
      offsets_[row] += index * stride;
    }
  }
  // The processor cannot guess where a row that is looked up begins.
  for (std::int64_t row = 0; row < tile.rows && !step.access.subscripts.empty(); ++row) {
    __builtin_prefetch(source.row(row));
    __builtin_prefetch(source.row(row) +
                       std::min<std::int64_t>(tile.cols - 1, cache_line / sizeof(float)));
  }
  return true;
}

bool Evaluator::chain(int index, const Tile& tile) {
  const Step& step = plan_.steps[index];
  const TapPlan& taps = step.taps;
  Chain chain{.rows = tile.rows,
              .cols = tile.cols,
              .taps = {taps.op, taps.offsets, nullptr, taps.weight_offsets.data()},
              .links = step.links,
              .values = values_,
              .curve = step.curve};
  if (!find_source(step, tile, chain.source)) return false;
  if (taps.op == TapOp::dot) {
    chain.taps.weights = part_at<float>(frame_.storages[taps.weights], 0) + tile.col;
  }
  if (step.kind == StepKind::stored_chain) {
    chain.out = rows_of(step.target, tile, offsets_ + tile.rows);
  } else {
    const auto is_one_row = [&](int input) { return values_[input].row_stride == 0; };
    const bool repeats = step.access.view.storage == compile::no_storage &&
                         std::ranges::all_of(step.inputs, is_one_row);
    if (repeats) chain.rows = 1;
    chain.out = {part_at<float>(workspace_, step.buffer), repeats ? 0 : tile.cols};
    values_[index] = {chain.out.data, chain.out.stride, true};
  }
  loops_.chain(chain);
  return true;
}

/// The rows of the tile are the taps of one row, which then takes in the tiles above.
bool Evaluator::fold(int index, const Tile& tile) {
  const Step& step = plan_.steps[index];
  ChainRows source;
  if (!find_source(step, tile, source)) return false;
  if (source.offsets == nullptr) {
    for (std::int64_t row = 0; row < tile.rows; ++row) offsets_[row] = row * source.stride;
  }
  float* out = accumulators_.folded + (tile.col - block_.col);
  values_[index] = {out, 0, true};
  const TapOp op = tap_op_for(step.reduce);
  const Link earlier{op == TapOp::sum   ? LinkOp::add
                     : op == TapOp::min ? LinkOp::min
                                        : LinkOp::max,
                     index};
  loops_.chain({.rows = 1,
                .cols = tile.cols,
                .source = {source.data},
                .taps = {op, std::span(offsets_, tile.rows)},
                .links = std::span(&earlier, tile.row == block_.row ? 0 : 1),
                .values = values_,
                .out = {out}});
  return true;
}

}  // namespace warploom::cpu
