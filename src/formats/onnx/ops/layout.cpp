// Ops that rearrange elements. Most accept tensors with no elements, as an empty KV cache needs.

#include <algorithm>

#include "base/arithmetic.h"
#include "formats/onnx/operators.h"
#include "ir/primitives.h"

namespace warploom::onnx {
namespace {

Value empty_like(const Value& x, Shape shape) {
  return Value(TensorType{x.type.dtype, std::move(shape)});
}

Values reshaped(const Value& x, const Shape& shape) {
  require(element_count(shape) == element_count(x.shape()), "{} does not fill {}",
          to_string(x.type), to_string(shape));
  return {x.is_empty() ? empty_like(x, shape) : reshape(x.tensor, shape)};
}

Values reshape_node(const Call& call) {
  const Value& x = call.value(0);
  Shape shape = call.list("shape", 1);
  for (int axis = 0; axis < std::ssize(shape) && !call.flag("allowzero"); ++axis) {
    require(shape[axis] != 0 || axis < x.rank(), "there is no axis {} to copy", axis);
    if (shape[axis] == 0) shape[axis] = x.shape()[axis];
  }
  if (const auto unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    *unknown = 1;
    *unknown = element_count(x.shape()) / std::max<std::int64_t>(element_count(shape), 1);
  }
  return reshaped(x, shape);
}

Values flatten(const Call& call) {
  const Value& x = call.value(0);
  const int axis = call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(x.rank(), 1);
  return reshaped(x, {element_count(sub_shape(x.shape(), 0, axis)),
                      element_count(sub_shape(x.shape(), axis, x.rank()))});
}

Values squeeze(const Call& call) {
  const Value& x = call.value(0);
  const std::vector<int> axes = resolve_axes(call.list("axes", 1), x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t size = x.shape()[axis];
    const bool goes = axes.empty() ? size == 1 : std::ranges::count(axes, axis) != 0;
    require(!goes || size == 1, "axis {} of {} does not have size 1", axis, to_string(x.type));
    if (!goes) shape.push_back(size);
  }
  return reshaped(x, shape);
}

Values unsqueeze_node(const Call& call) {
  Shape shape = call.value(0).shape();
  const Integers given = call.list("axes", 1);
  std::vector<int> axes = resolve_axes(given, static_cast<int>(shape.size() + given.size()));
  std::ranges::sort(axes);
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshaped(call.value(0), shape);
}

Values transpose_node(const Call& call) {
  const Value& x = call.value(0);
  std::vector<int> order = ir::identity_order(x.rank());
  std::ranges::reverse(order);
  if (call.has("perm")) order = resolve_axes(call.sizes("perm", x.rank(), 0), x.rank());
  if (!x.is_empty()) return {transpose(x.tensor, order)};
  Shape shape;
  shape.reserve(order.size());
  for (const int axis : order) shape.push_back(x.shape()[axis]);
  return {empty_like(x, shape)};
}

Values expand_node(const Call& call) {
  const Value& x = call.value(0);
  const Shape wanted = call.known_integers(1);
  const std::optional<Dims> shape = ir::broadcast_shapes(x.shape(), wanted);
  if (!shape) reject("{} does not broadcast with {}", to_string(x.type), to_string(wanted));
  return {element_count(*shape) == 0 ? empty_like(x, shape->numbers()) : expand(x.tensor, *shape)};
}

Values tile(const Call& call) {
  if (call.opset < 6) refuse("the form before opset 6");
  const Value& x = call.value(0);
  const Integers repeats = call.known_integers(1);
  require(std::ssize(repeats) == x.rank(), "needs one count for each axis");
  Shape single, repeated, shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    single = single + Shape{1, x.shape()[axis]};
    repeated = repeated + Shape{repeats[axis], x.shape()[axis]};
    shape.push_back(element_count({repeats[axis], x.shape()[axis]}));
  }
  if (element_count(shape) == 0) return {empty_like(x, shape)};
  return {reshape(expand(reshape(x.tensor, single), repeated), shape)};
}

Values concat_node(const Call& call) {
  // PyTorch lets a tensor of shape [0] join any other.
  const auto has_shape = [](const Value& part) { return part.shape() != Shape{0}; };
  const auto shaped = std::ranges::find_if(call.inputs, has_shape);
  const Value& first = shaped != call.inputs.end() ? *shaped : call.value(0);
  const int axis = call.axis(first.rank(), 1);
  std::vector<Tensor> parts;
  std::int64_t total = 0;
  for (const Value& part : call.inputs) {
    if (!has_shape(part)) continue;
    require(part.rank() == first.rank() &&
                with_size(part.shape(), axis, 0) == with_size(first.shape(), axis, 0),
            "{} and {} differ beside axis {}", to_string(first.type), to_string(part.type), axis);
    total += part.shape()[axis];
    if (!part.is_empty()) parts.push_back(part.tensor);
  }
  return {parts.empty() ? empty_like(first, with_size(first.shape(), axis, total))
                        : concat(parts, axis)};
}

/// `count` elements from `begin` on.
Value sliced(const Value& x, int axis, std::int64_t begin, std::int64_t count, std::int64_t step) {
  if (count == 0 || x.is_empty()) return empty_like(x, with_size(x.shape(), axis, count));
  if (count == x.shape()[axis] && step == 1) return x;
  return ir::make<ir::Slice>({x.tensor}, axis, begin, count, count == 1 ? 1 : step);
}

Values slice_node(const Call& call) {
  Value x = call.value(0);
  const Integers starts = call.list("starts", 1), ends = call.list("ends", 2);
  std::vector<int> axes = resolve_axes(call.list("axes", 3), x.rank());
  if (axes.empty()) axes = ir::identity_order(std::min(x.rank(), static_cast<int>(starts.size())));
  const Integers steps = call.has(4) ? call.known_integers(4) : Integers(axes.size(), 1);
  require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
          "needs a start, an end and a step for each axis");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t size = x.shape()[axes[i]];
    require(steps[i] != 0, "a step is zero");
    if (size == 0) continue;
    const std::int64_t step = std::clamp(steps[i], -size, size), back = step < 0 ? 1 : 0;
    const auto place = [&](std::int64_t index, std::int64_t least) {
      return std::clamp(index < 0 ? index + size : index, least, size - back);
    };
    // To ONNX Runtime, and so to exporters, the largest integer is the end in either direction.
    const bool is_open = step < 0 && (ends[i] == INT32_MAX || ends[i] == INT64_MAX);
    const std::int64_t begin = place(starts[i], 0), end = is_open ? -1 : place(ends[i], -back);
    const std::int64_t span = std::max<std::int64_t>(step < 0 ? begin - end : end - begin, 0);
    x = sliced(x, axes[i], begin, ceil_div(span, std::abs(step)), step);
  }
  return {x};
}

Values split(const Call& call) {
  const Value& x = call.value(0);
  const int axis = call.axis(x.rank(), 0);
  const std::int64_t size = x.shape()[axis], count = std::ssize(call.node.outputs);
  require(call.integer("num_outputs", count) == count, "num_outputs is not the {} outputs", count);
  Integers sizes = call.list("split", 1);
  for (std::int64_t i = 0, equal_parts = sizes.empty() ? count : 0; i < equal_parts; ++i) {
    const std::int64_t part = ceil_div(size, count);
    sizes.push_back(std::clamp<std::int64_t>(size - i * part, 0, part));
  }
  Values parts;
  std::int64_t begin = 0;
  for (const std::int64_t part : sizes) {
    if (part < 0 || part > size - begin) break;
    parts.push_back(sliced(x, axis, begin, part, 1));
    begin += part;
  }
  require(begin == size && std::ssize(parts) == count, "{} does not split {} into {} outputs",
          to_string(sizes), size, count);
  return parts;
}

/// The element of an axis that a padded place shows.
std::int64_t shown_at(std::int64_t place, std::int64_t size, std::string_view mode) {
  if (mode == "edge" || size == 1) return std::clamp<std::int64_t>(place, 0, size - 1);
  const std::int64_t period = mode == "wrap" ? size : 2 * size - 2;
  const std::int64_t phase = (place % period + period) % period;
  return phase < size ? phase : period - phase;
}

/// Negative pads cut places off.
Value pad_axis(const Call& call, const Value& whole, int axis, std::int64_t before,
               std::int64_t after) {
  const std::int64_t size = whole.shape()[axis];
  require(std::min(before, after) >= -max_size && std::max({before, after, size}) <= max_size &&
              before + size + after >= 0,
          "the pads {} and {} do not fit size {}", before, after, size);
  const Shape shape = with_size(whole.shape(), axis, before + size + after);
  if (element_count(shape) == 0) return empty_like(whole, shape);
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const auto filled = [&](std::int64_t count) {
    const bool is_given = call.has(2) && !call.value(2).is_empty();
    return expand(
        is_given ? reshape(call[2], {}) : full({}, call.number("value", 0), whole.type.dtype),
        with_size(shape, axis, count));
  };
  const std::int64_t begin = std::max<std::int64_t>(-before, 0), end = std::min(size + after, size);
  if (begin >= end || whole.is_empty()) {
    require(mode == "constant", "nothing is left to pad with");
    return filled(shape[axis]);
  }
  const Tensor x = slice(whole.tensor, axis, begin, end);
  const auto border = [&](std::int64_t first, std::int64_t count) {
    if (mode == "constant") return filled(count);
    require(count <= max_table, "a pad of {} is past the limit of {}", count, max_table);
    Integers places(count);
    for (std::int64_t& place : places) place = shown_at(first++, x.size(axis), mode);
    return gather(x, table(places), axis);
  };
  std::vector<Tensor> parts{x};
  if (before > 0) parts.insert(parts.begin(), border(-before, before));
  if (after > 0) parts.push_back(border(x.size(axis), after));
  return concat(parts, axis);
}

Values pad_node(const Call& call) {
  Value x = call.value(0);
  const Integers pads = call.list("pads", 1);
  const std::vector<int> axes =
      call.has(3) ? resolve_axes(call.known_integers(3), x.rank()) : ir::identity_order(x.rank());
  require(pads.size() == 2 * axes.size(), "needs two pads for each of {} axes", axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    x = pad_axis(call, x, axes[i], pads[i], pads[axes.size() + i]);
  }
  return {x};
}

std::int64_t block_size(const Call& call) {
  require(call[0].rank() == 4 && call.has("blocksize"), "needs four axes and a blocksize");
  return call.sizes("blocksize", 1, 1)[0];
}

/// The default, DCR, has the place within a block outside the channel.
bool has_channel_outside(const Call& call) { return call.choice("mode", {"DCR", "CRD"}) == "CRD"; }

Tensor depth_to_space(const Call& call) {
  const std::int64_t block = block_size(call);
  const Tensor& x = call[0];
  const std::int64_t n = x.size(0), h = x.size(2), w = x.size(3);
  const Tensor y = has_channel_outside(call)
                       ? transpose(reshape(x, {n, -1, block, block, h, w}), {0, 1, 4, 2, 5, 3})
                       : transpose(reshape(x, {n, block, block, -1, h, w}), {0, 3, 4, 1, 5, 2});
  return reshape(y, {n, -1, h * block, w * block});
}

Tensor space_to_depth(const Call& call) {
  const std::int64_t block = block_size(call);
  const Tensor& x = call[0];
  const std::int64_t n = x.size(0), h = x.size(2) / block, w = x.size(3) / block;
  const Tensor blocks = reshape(x, {n, x.size(1), h, block, w, block});
  return reshape(transpose(blocks, has_channel_outside(call) ? std::vector{0, 1, 3, 5, 2, 4}
                                                             : std::vector{0, 3, 5, 1, 2, 4}),
                 {n, -1, h, w});
}

}  // namespace

Operators layout_operators() {
  return {
      {"Reshape", reshape_node, "allowzero shape"},
      {"Flatten", flatten, "axis"},
      {"Squeeze", squeeze, "axes"},
      {"Unsqueeze", unsqueeze_node, "axes"},
      {"Transpose", transpose_node, "perm"},
      {"Expand", expand_node},
      {"Tile", tile},
      {"Concat", concat_node, "axis"},
      {"Slice", slice_node, "starts ends axes"},
      {"Split", split, "axis split num_outputs"},
      {"Pad", pad_node, "mode pads value"},
      {"DepthToSpace", depth_to_space, "blocksize mode"},
      {"SpaceToDepth", space_to_depth, "blocksize mode"},
  };
}

}  // namespace warploom::onnx
