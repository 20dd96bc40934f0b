#include "backends/cpu/evaluator.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/scalar_loops.h"

namespace warploom::cpu {
namespace {

std::int64_t value_bytes(const Step& step) {
  return step.integer ? sizeof(std::int64_t) : sizeof(float);
}

/// Turns a map over rows that follow each other in every operand into one over a single long row.
void merge_rows(Map& map, std::size_t arity) {
  const auto is_dense = [&](const TileValue& value) {
    return value.row_stride == map.cols && (value.varies || map.cols == 1);
  };
  const auto is_constant = [&](const TileValue& value) {
    return value.row_stride == 0 && (!value.varies || map.cols == 1);
  };
  if (map.rows == 1 || map.out_stride != map.cols) return;
  for (std::size_t i = 0; i < arity; ++i) {
    if (!is_dense(map.in[i]) && !is_constant(map.in[i])) return;
  }
  for (std::size_t i = 0; i < arity; ++i) map.in[i].varies = is_dense(map.in[i]);
  map.cols *= map.rows;
  map.rows = 1;
}

/// Reduces each row of a tile into `results`, which hold those of the tiles to its left.
template <typename T, typename Fold>
void reduce_rows(const TileValue& input, const Tile& tile, T* results, const Fold& fold) {
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    const T result = fold(static_cast<const T*>(input.data) + row * input.row_stride, tile.cols);
    if (tile.col == 0) {
      results[row] = result;
    } else {
      results[row] = fold(std::array{results[row], result}.data(), 2);
    }
  }
}

}  // namespace

Evaluator::Evaluator(const ExprPlan& plan, const RegionLoops& loops, const Frame& frame,
                     std::byte* workspace)
    : plan_(plan),
      loops_(loops),
      frame_(frame),
      workspace_(workspace),
      values_(part_at<TileValue>(workspace, plan.values)),
      offsets_(part_at<std::int64_t>(workspace, plan.offsets)) {}

bool Evaluator::run(const Tile& block, const Accumulators& accumulators) {
  block_ = block;
  accumulators_ = accumulators;
  const std::int64_t end_row = block.row + block.rows;
  for (std::int64_t row = block.row; row < end_row; row += plan_.tile_rows) {
    const std::int64_t rows = std::min(plan_.tile_rows, end_row - row);
    for (const Pass& pass : plan_.passes) {
      const bool stores = &pass == &plan_.passes.back();
      const std::int64_t end_col = stores ? block.col + block.cols : pass.width;
      for (std::int64_t col = stores ? block.col : 0; col < end_col; col += plan_.tile_cols) {
        const Tile tile{row, rows, col, std::min(plan_.tile_cols, end_col - col)};
        for (int step = pass.begin; step < pass.end; ++step) {
          if (!run_step(step, tile)) return false;
        }
      }
    }
  }
  return true;
}

bool Evaluator::run_step(int index, Tile tile) {
  const Step& step = plan_.steps[index];
  TileValue& value = values_[index];
  switch (step.kind) {
    case StepKind::literal:
      value = {step.integer ? static_cast<const void*>(&step.integer_literal)
                            : &step.float_literal};
      return true;
    case StepKind::accumulator:
      value = {accumulators_.data + step.part * accumulators_.part_stride +
                   (tile.row - block_.row) * accumulators_.row_stride + (tile.col - block_.col),
               accumulators_.row_stride, true};
      return true;
    case StepKind::store: return store(step, tile);
    case StepKind::load:
      if (const Place place = in_memory(step.access, tile); place.data != nullptr) {
        value = {place.data, place.row_stride, step.varies};
        return true;
      }
      break;
    default: break;
  }
  const Place out = place_for(step, tile);
  value = {out.data, out.row_stride, step.varies};
  if (step.kind == StepKind::map) {
    map(step, tile, out);
  } else if (step.kind == StepKind::reduce) {
    reduce(step, tile, out);
  } else if (step.access.subscripts.empty() && step.access.rows().is_broadcast() &&
             step.destination < 0) {
    // One row stands for all, as with a bias.
    tile.rows = 1;
    value.row_stride = 0;
    return load(step, tile, out);
  } else {
    return load(step, tile, out);
  }
  return true;
}

/// The tile itself, if memory holds it in the form that loops take; otherwise null.
Evaluator::Place Evaluator::in_memory(const compile::Access& access, const Tile& tile) const {
  const DType dtype = access.view.dtype;
  const bool is_direct = (dtype == DType::f32 || dtype == DType::i64) &&
                         access.subscripts.empty() &&
                         (tile.cols == 1 || access.cols().stride() == 1) &&
                         is_linear(access.cols(), tile.col, tile.cols) &&
                         is_linear(access.rows(), tile.row, tile.rows);
  if (!is_direct) return {};
  const std::int64_t offset = access.rows().offset_of(tile.row) + access.cols().offset_of(tile.col);
  return {frame_.origin(access.view) + offset * element_bytes(dtype), access.rows().stride()};
}

Evaluator::Place Evaluator::place_for(const Step& step, const Tile& tile) const {
  if (step.destination >= 0) {
    const Place place = in_memory(plan_.steps[step.destination].access, tile);
    if (place.data != nullptr) return place;
  }
  return {workspace_ + step.buffer, step.varies ? tile.cols : 1};
}

void Evaluator::map(const Step& step, const Tile& tile, Place out) const {
  Map map{tile.rows, tile.cols, out.data, out.row_stride};
  for (std::size_t i = 0; i < step.inputs.size(); ++i) map.in[i] = values_[step.inputs[i]];
  merge_rows(map, step.inputs.size());
  step.loop(map);
}

void Evaluator::reduce(const Step& step, const Tile& tile, Place out) const {
  const TileValue& input = values_[step.inputs[0]];
  if (step.integer) {
    reduce_rows(input, tile, static_cast<std::int64_t*>(out.data), [&](auto* values, auto count) {
      return reduce_integers(step.reduce, values, count);
    });
  } else {
    reduce_rows(input, tile, static_cast<float*>(out.data), [&](auto* values, auto count) {
      return loops_.reduce(step.reduce, values, count);
    });
  }
}

/// The offsets from the view's origin of one row of a tile, with its subscripts applied.
bool Evaluator::list_row_offsets(const Step& step, const Tile& tile, std::int64_t row,
                                 std::int64_t* offsets) const {
  const compile::Access& access = step.access;
  list_offsets(access.cols(), tile.col, tile.cols, offsets);
  const std::int64_t row_offset = access.rows().offset_of(tile.row + row);
  for (std::int64_t col = 0; col < tile.cols; ++col) offsets[col] += row_offset;

  const int* input = step.inputs.data() + (step.inputs.size() - access.subscripts.size());
  for (const compile::Subscript& subscript : access.subscripts) {
    const TileValue& value = values_[*input++];
    const auto* indices = static_cast<const std::int64_t*>(value.data) + row * value.row_stride;
    for (std::int64_t col = 0; col < tile.cols; ++col) {
      const std::int64_t index = indices[value.varies ? col : 0];
      if (index < 0 || index >= subscript.limit) return false;
      offsets[col] += index * subscript.stride;
    }
  }
  return true;
}

/// Whether the subscripts only say where each row of adjacent floats starts.
bool Evaluator::is_row_in_one_piece(const Step& step) const {
  const auto subscripts = std::span(step.inputs).last(step.access.subscripts.size());
  return is_float(step.access.view.dtype) && step.access.cols().is_contiguous() &&
         std::ranges::none_of(subscripts, [&](int input) { return values_[input].varies; });
}

bool Evaluator::load(const Step& step, const Tile& tile, Place out) const {
  const compile::Access& access = step.access;
  const DType dtype = access.view.dtype;
  if (step.kind == StepKind::iota) {
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      std::int64_t* offsets = static_cast<std::int64_t*>(out.data) + row * out.row_stride;
      if (!list_row_offsets(step, tile, row, offsets)) return false;
      for (std::int64_t col = 0; col < tile.cols; ++col) offsets[col] += access.view.layout.offset;
    }
    return true;
  }
  std::byte* origin = frame_.origin(access.view);
  if (access.subscripts.empty()) {
    read_tile(loops_, {origin, dtype, access.rows(), access.cols()}, tile, out.data,
              out.row_stride);
    return true;
  }
  const bool in_one_piece = tile.cols > 1 && is_row_in_one_piece(step);
  const Tile listed{tile.row, tile.rows, tile.col, in_one_piece ? 1 : tile.cols};
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    if (!list_row_offsets(step, listed, row, offsets_)) return false;
    std::byte* to = static_cast<std::byte*>(out.data) + row * out.row_stride * value_bytes(step);
    if (in_one_piece) {
      loops_.codecs[dtype].widen(
          {origin + *offsets_ * element_bytes(dtype), 0, to, 0, 1, tile.cols});
    } else {
      read_elements(origin, dtype, offsets_, tile.cols, to);
    }
  }
  return true;
}

bool Evaluator::store(const Step& step, const Tile& tile) const {
  const compile::Access& access = step.access;
  const DType dtype = access.view.dtype;
  const TileValue& value = values_[step.inputs[0]];
  std::byte* origin = frame_.origin(access.view);
  if (access.subscripts.empty()) {
    const Place place = in_memory(access, tile);
    if (place.data == value.data && place.row_stride == value.row_stride) return true;
    write_tile(loops_, {origin, dtype, access.rows(), access.cols()}, tile, value.data,
               value.row_stride);
    return true;
  }
  const bool in_one_piece = tile.cols > 1 && is_row_in_one_piece(step);
  const Tile listed{tile.row, tile.rows, tile.col, in_one_piece ? 1 : tile.cols};
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    if (!list_row_offsets(step, listed, row, offsets_)) return false;
    const std::byte* from =
        static_cast<const std::byte*>(value.data) + row * value.row_stride * value_bytes(step);
    if (in_one_piece) {
      loops_.codecs[dtype].narrow(
          {from, 0, origin + *offsets_ * element_bytes(dtype), 0, 1, tile.cols});
    } else {
      write_elements(origin, dtype, offsets_, tile.cols, from);
    }
  }
  return true;
}

}  // namespace warploom::cpu
