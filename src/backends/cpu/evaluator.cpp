#include "backends/cpu/evaluator.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/quantised_packing.h"
#include "backends/cpu/scalar_loops.h"
#include "ir/dequantise.h"

namespace warploom::cpu {
namespace {

constexpr std::int64_t short_row = 512;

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

void Evaluator::queue_accesses(const Tile& block, PrefetchQueue& queue) const {
  const std::byte* previous = nullptr;
  for (const Step& step : plan_.steps) {
    if (!step.varies) continue;
    for (const compile::Access* access : {&step.access, &step.target}) {
      const compile::View& view = access->view;
      if (view.storage == compile::no_storage || !access->subscripts.empty() ||
          is_quantised(view.dtype) || access->rows().is_broadcast()) {
        continue;
      }
      // A result is often stored over the last thing loaded, as a residual is.
      std::byte* origin = frame_.origin(view);
      if (std::exchange(previous, origin) == origin) continue;
      queue_tile({origin, view.dtype, access->rows(), access->cols()}, block, queue);
    }
  }
}

bool Evaluator::run_step(int index, Tile tile) {
  const Step& step = plan_.steps[index];
  TileValue& value = values_[index];
  switch (step.kind) {
    case StepKind::literal: value = {step.literal.data()}; return true;
    case StepKind::accumulator:
      value = {accumulators_.data + step.part * accumulators_.part_stride +
                   (tile.row - block_.row) * accumulators_.row_stride + (tile.col - block_.col),
               accumulators_.row_stride, true};
      return true;
    case StepKind::store:
      return store(step, {tile.row, tile.rows, tile.col, step.varies ? tile.cols : 1});
    case StepKind::store_bytes: store_bytes(step, tile); return true;
    case StepKind::chain:
    case StepKind::stored_chain: return chain(index, tile);
    case StepKind::fold: return fold(index, tile);
    case StepKind::load:
      if (const Place place = in_memory(step, tile); place.data != nullptr) {
        value = {place.data, place.row_stride, step.varies};
        return true;
      }
      break;
    default: break;
  }
  const Place out = place_for(step, tile);
  value = {out.data, out.row_stride, step.varies};
  if (step.kind == StepKind::map) {
    const auto is_one_row = [&](int input) { return values_[input].row_stride == 0; };
    if (step.destination < 0 && std::ranges::all_of(step.inputs, is_one_row)) {
      // So is the result, as when two scales for each column are multiplied.
      tile.rows = 1;
      value.row_stride = 0;
    }
    map(step, tile, out);
    return true;
  }
  if (step.kind == StepKind::reduce) {
    reduce(step, tile, out);
    return true;
  }
  if (step.access.subscripts.empty() && step.access.rows().is_broadcast() && step.destination < 0) {
    // One row stands for all, as with a bias.
    tile.rows = 1;
    value.row_stride = 0;
  }
  if (step.kind == StepKind::load_bytes) {
    load_bytes(step, tile, out);
    return true;
  }
  if (is_quantised(step.access.view.dtype)) return dequantise(step, tile, out);
  return step.kind == StepKind::iota ? iota(step, tile, out) : transfer(step, tile, out);
}

/// The tile itself, if memory holds it in the form that loops take; otherwise null.
Evaluator::Place Evaluator::in_memory(const Step& step, const Tile& tile) const {
  const compile::Access& access = step.access;
  const DType dtype = access.view.dtype;
  if (const std::optional<std::int64_t> stride = step.dense_row_stride) {
    const std::int64_t bytes = dtype == DType::f32 ? 4 : 8;
    return {frame_.storages[access.view.storage] +
                (access.view.offset() + tile.row * *stride + tile.col) * bytes,
            *stride};
  }
  const bool is_direct = dtype == buffer_type(dtype) && access.subscripts.empty() &&
                         (tile.cols == 1 || access.cols().stride() == 1) &&
                         is_linear(access.cols(), tile.col, tile.cols) &&
                         is_linear(access.rows(), tile.row, tile.rows);
  if (!is_direct) return {};
  const std::int64_t offset = access.rows().offset_of(tile.row) + access.cols().offset_of(tile.col);
  return {frame_.origin(access.view) + offset * element_bytes(dtype), access.rows().stride()};
}

Evaluator::Place Evaluator::place_for(const Step& step, const Tile& tile) const {
  if (step.destination >= 0) {
    const Place place = in_memory(plan_.steps[step.destination], tile);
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
  if (step.type == DType::i64) {
    reduce_rows(input, tile, static_cast<std::int64_t*>(out.data), [&](auto* values, auto count) {
      return reduce_integers(step.reduce, values, count);
    });
  } else if (step.type == DType::u64) {
    reduce_rows(input, tile, static_cast<std::uint64_t*>(out.data),
                [&](auto* values, auto count) { return reduce_u64(step.reduce, values, count); });
  } else if (step.type == DType::f64) {
    reduce_rows(input, tile, static_cast<double*>(out.data),
                [&](auto* values, auto count) { return reduce_f64(step.reduce, values, count); });
  } else if (step.reduce == ir::ReduceOp::sum && plan_.tile_cols <= short_row && tile.col == 0) {
    loops_.sum_rows(input, tile.rows, tile.cols, static_cast<float*>(out.data));
  } else {
    reduce_rows(input, tile, static_cast<float*>(out.data), [&](auto* values, auto count) {
      return loops_.reduce(step.reduce, values, count);
    });
  }
}

/// Loads by one subscript that alone tells the columns apart.
bool Evaluator::gather(const Step& step, const Tile& tile, Place out) const {
  const compile::Access& access = step.access;
  const std::int64_t limit = access.subscripts[0].limit, stride = access.subscripts[0].stride;
  const TileValue& value = values_[step.inputs[0]];
  const DType dtype = access.view.dtype;
  std::int64_t* const offsets = offsets_;
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    const auto* indices = static_cast<const std::int64_t*>(value.data) + row * value.row_stride;
    for (std::int64_t col = 0; col < tile.cols && (row == 0 || value.row_stride != 0); ++col) {
      if (indices[col] < 0 || indices[col] >= limit) return false;
      offsets[col] = indices[col] * stride;
    }
    read_elements(
        frame_.origin(access.view) + access.rows().offset_of(tile.row + row) * element_bytes(dtype),
        dtype, offsets, tile.cols,
        static_cast<std::byte*>(out.data) + row * out.row_stride * element_bytes(step.type));
  }
  return true;
}

void Evaluator::load_bytes(const Step& step, const Tile& tile, Place out) const {
  const compile::Access& access = step.access;
  const auto widen = access.view.dtype == DType::u8 ? loops_.widen_u8 : loops_.widen_i8;
  const std::int64_t run = access.rows().is_simple() ? tile.rows : 1;
  for (std::int64_t row = 0; row < tile.rows; row += run) {
    widen({frame_.origin(access.view) + access.rows().offset_of(tile.row + row) + tile.col,
           access.rows().stride(), static_cast<float*>(out.data) + row * out.row_stride,
           out.row_stride, run, tile.cols});
  }
}

/// Adds to `count` offsets what the subscripts give for them, in a row of the tile.
bool Evaluator::apply_subscripts(const Step& step, std::int64_t row, std::int64_t* offsets,
                                 std::int64_t count) const {
  const int* input = step.subscript_inputs().data();
  for (const compile::Subscript& subscript : step.access.subscripts) {
    const std::int64_t limit = subscript.limit, stride = subscript.stride;
    const TileValue& value = values_[*input++];
    const auto* indices = static_cast<const std::int64_t*>(value.data) + row * value.row_stride;
    for (std::int64_t col = 0; col < count; ++col) {
      const std::int64_t index = indices[value.varies ? col : 0];
      if (index < 0 || index >= limit) return false;
      offsets[col] += index * stride;
    }
  }
  return true;
}

/// The offsets of a row of the tile, given that of the element whose indices are all zero.
bool Evaluator::list_row_offsets(const Step& step, const Tile& tile, std::int64_t row,
                                 std::int64_t origin, std::int64_t* offsets) const {
  list_offsets(step.access.cols(), tile.col, tile.cols, offsets);
  const std::int64_t start = origin + step.access.rows().offset_of(tile.row + row);
  for (std::int64_t col = 0; col < tile.cols; ++col) offsets[col] += start;
  return apply_subscripts(step, row, offsets, tile.cols);
}

bool Evaluator::iota(const Step& step, const Tile& tile, Place out) const {
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    std::int64_t* offsets = static_cast<std::int64_t*>(out.data) + row * out.row_stride;
    if (!list_row_offsets(step, tile, row, step.access.view.offset(), offsets)) return false;
  }
  return true;
}

/// Loads from a quantised weight, decoding neighbours together.
bool Evaluator::dequantise(const Step& step, const Tile& tile, Place out) const {
  const compile::View& view = step.access.view;
  std::byte* weight = frame_.storages[view.storage];
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    if (!list_row_offsets(step, tile, row, view.offset(), offsets_)) return false;
    float* values = static_cast<float*>(out.data) + row * out.row_stride;
    for (std::int64_t col = 0, end = 1; col < tile.cols; col = end++) {
      while (end < tile.cols && offsets_[end] == offsets_[end - 1] + 1) ++end;
      const std::span run(values + col, values + end);
      if (step.panel_cols > 0) {
        dequantise_packed(view.dtype, weight, step.panel_cols, step.panel_depth, offsets_[col],
                          run);
      } else {
        ir::dequantise(view.dtype, weight, offsets_[col], run);
      }
    }
  }
  return true;
}

/// Does a load or a store, between memory and `buffer`.
bool Evaluator::transfer(const Step& step, const Tile& tile, Place buffer) const {
  const bool loads = step.kind == StepKind::load;
  const compile::Access& access = step.access;
  const DType dtype = access.view.dtype;
  std::byte* origin = frame_.origin(access.view);
  const auto move_tile = [&](std::int64_t shift, const Tile& piece, void* values) {
    const Matrix matrix{origin + shift * element_bytes(dtype), dtype, access.rows(), access.cols()};
    if (loads) return read_tile(loops_, matrix, piece, values, buffer.row_stride);
    write_tile(loops_, matrix, piece, values, buffer.row_stride);
  };
  if (access.subscripts.empty()) {
    move_tile(0, tile, buffer.data);
    return true;
  }
  const bool scatters = std::ranges::any_of(step.subscript_inputs(),
                                            [&](int input) { return values_[input].varies; });
  if (loads && scatters && access.subscripts.size() == 1 && access.cols().is_broadcast()) {
    return gather(step, tile, buffer);
  }
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    void* values =
        static_cast<std::byte*>(buffer.data) + row * buffer.row_stride * element_bytes(step.type);
    if (!scatters) {
      std::int64_t shift = 0;
      if (!apply_subscripts(step, row, &shift, 1)) return false;
      move_tile(shift, {tile.row + row, 1, tile.col, tile.cols}, values);
    } else if (!list_row_offsets(step, tile, row, 0, offsets_)) {
      return false;
    } else if (loads) {
      read_elements(origin, dtype, offsets_, tile.cols, values);
    } else {
      write_elements(origin, dtype, offsets_, tile.cols, values);
    }
  }
  return true;
}

bool Evaluator::store(const Step& step, const Tile& tile) const {
  const TileValue& value = values_[step.inputs[0]];
  const Place place = in_memory(step, tile);
  if (place.data == value.data && place.row_stride == value.row_stride) return true;
  return transfer(step, tile, {const_cast<void*>(value.data), value.row_stride});
}

void Evaluator::store_bytes(const Step& step, const Tile& tile) const {
  const TileValue& value = values_[step.inputs[0]];
  auto* origin = part_at<std::uint8_t>(frame_.origin(step.access.view), tile.col);
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    const float* from = static_cast<const float*>(value.data) + row * value.row_stride;
    std::uint8_t* to = origin + step.access.rows().offset_of(tile.row + row);
    if (loops_.narrow_to_bytes(from, to, tile.cols)) continue;
    std::transform(from, from + tile.cols, to, [](ir::Number x) {
      return static_cast<std::uint8_t>(ir::evaluate(ir::ScalarOp::cast, DType::u8, {&x, 1}));
    });
  }
}

}  // namespace warploom::cpu
