// Ops that rearrange elements.

#include <algorithm>

#include "import/onnx/operators.h"
#include "ir/primitives.h"
#include "warploom/ops/shapes.h"

namespace warploom::onnx {
namespace {

Tensor reshaped(const Tensor& x, const Dims& shape) {
  ir::require_valid(shape);
  require(ir::can_equal(element_count(shape), element_count(x.dims())), "{} does not fill {}",
          to_string(x.spec()), to_string(shape));
  return reshape(x, shape);
}

Tensor reshape_node(const Call& call) {
  const Tensor& x = call[0];
  Dims shape = call.dims("shape", 1);
  for (int axis = 0; axis < std::ssize(shape) && !call.flag("allowzero"); ++axis) {
    // A size that copies the axis when it is zero, and already equals it, needs no guard.
    if ((axis < x.rank() && ir::always_equal(shape[axis], x.dim(axis))) || shape[axis] != 0)
      continue;
    require(axis < x.rank(), "there is no axis {} to copy", axis);
    shape[axis] = x.dim(axis);
  }
  if (const auto unknown = std::ranges::find(shape, Dim(-1)); unknown != shape.end()) {
    *unknown = 1;
    *unknown = element_count(x.dims()) / element_count(shape);
  }
  return reshaped(x, shape);
}

Tensor flatten_node(const Call& call) {
  const Tensor& x = call[0];
  const int axis = call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(x.rank(), 1);
  return reshape(x, {element_count(sub_shape(x.dims(), 0, axis)),
                     element_count(sub_shape(x.dims(), axis, x.rank()))});
}

Tensor squeeze_node(const Call& call) {
  const Tensor& x = call[0];
  const std::vector<int> axes = resolve_axes(call.list("axes", 1), x.rank());
  Dims shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.dim(axis);
    const bool goes = axes.empty() ? size == 1 : std::ranges::count(axes, axis) != 0;
    require(!goes || ir::can_equal(size, 1), "axis {} of {} does not have size 1", axis,
            to_string(x.spec()));
    if (!goes) shape.push_back(size);
  }
  return reshape(x, shape);
}

Tensor unsqueeze_node(const Call& call) {
  Dims shape = call[0].dims();
  const Integers given = call.list("axes", 1);
  std::vector<int> axes = resolve_axes(given, static_cast<int>(shape.size() + given.size()));
  std::ranges::sort(axes);
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(call[0], shape);
}

Tensor transpose_node(const Call& call) {
  const Tensor& x = call[0];
  std::vector<int> order = ir::identity_order(x.rank());
  std::ranges::reverse(order);
  if (call.has("perm")) order = resolve_axes(call.sizes("perm", x.rank(), 0), x.rank());
  return transpose(x, order);
}

Tensor expand_node(const Call& call) {
  const Dims wanted = call.known_dims(1);
  const std::optional<Dims> shape = ir::broadcast_shapes(call[0].dims(), wanted);
  if (!shape) reject("{} does not broadcast with {}", to_string(call[0].spec()), to_string(wanted));
  return expand(call[0], *shape);
}

Tensor tile_node(const Call& call) {
  if (call.opset < 6) refuse("the form before opset 6");
  const Dims repeats = call.known_dims(1);
  require(std::ssize(repeats) == call[0].rank(), "needs one count for each axis");
  return tile(call[0], repeats);
}

Tensor concat_node(const Call& call) {
  std::vector<Tensor> parts;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    // PyTorch lets a tensor of shape [0] join any other.
    if (call[i].rank() != 1 || !ir::always_equal(call[i].dim(0), 0)) parts.push_back(call[i]);
  }
  return parts.empty() ? call[0] : concat(parts, call.axis(parts[0].rank(), 1));
}

Tensor slice_axis(const Tensor& x, int axis, const Dim& start, const Dim& stop, std::int64_t step) {
  constexpr std::int64_t far = std::int64_t{1} << 58;
  require(step != 0, "a step is zero");
  step = std::clamp(step, -max_size, max_size);
  const Dim& size = x.dim(axis);
  const std::int64_t back = step < 0 ? 1 : 0;
  const auto place = [&](const Dim& index, std::int64_t least) {
    const Dim bounded = index.is_number() ? max(min(index, far), -far) : index;
    return lesser(greater(from_front(bounded, size), least), size - back);
  };
  // To ONNX Runtime, and so to exporters, the largest integer is the end in either direction.
  const bool is_open = step < 0 && !ir::can_fit(stop, INT32_MAX - 1);
  const Dim begin = place(start, 0), end = is_open ? Dim(-1) : place(stop, -back);
  const Dim span = greater(step < 0 ? begin - end : end - begin, 0);
  if (step > 0) return slice(x, axis, begin, begin + span, step);
  return ir::make<ir::Slice>({x}, axis, begin, (span - 1) / -step + 1, step);
}

Tensor slice_node(const Call& call) {
  Tensor x = call[0];
  const Dims starts = call.dims("starts", 1), ends = call.dims("ends", 2);
  std::vector<int> axes = resolve_axes(call.list("axes", 3), x.rank());
  if (axes.empty()) axes = ir::identity_order(std::min(x.rank(), static_cast<int>(starts.size())));
  const Integers steps = call.has(4) ? call.known_integers(4) : Integers(axes.size(), 1);
  require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
          "needs a start, an end and a step for each axis");
  for (std::size_t i = 0; i < axes.size(); ++i)
    x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

Values split_node(const Call& call) {
  const Tensor& x = call[0];
  const int axis = call.axis(x.rank(), 0);
  const Dim& size = x.dim(axis);
  const std::int64_t count = std::ssize(call.node.outputs);
  require(call.integer("num_outputs", count) == count, "num_outputs is not the {} outputs", count);
  Dims sizes = call.dims("split", 1);
  for (std::int64_t i = 0, equal_parts = sizes.empty() ? count : 0; i < equal_parts; ++i) {
    const Dim part = (size - 1) / count + 1;
    sizes.push_back(lesser(greater(size - i * part, 0), part));
  }
  require(std::ssize(sizes) == count, "{} does not split {} into {} outputs", to_string(sizes),
          size, count);
  const std::vector<Tensor> parts = split(x, sizes, axis);
  return {parts.begin(), parts.end()};
}

/// Negative pads cut places off.
Tensor pad_axis(const Call& call, const Tensor& whole, int axis, const Dim& before,
                const Dim& after) {
  const Dim& size = whole.dim(axis);
  const auto is_modest = [](const Dim& count) {
    return !count.is_number() || (count >= -max_size && count <= max_size);
  };
  require(is_modest(before) && is_modest(after) && ir::can_fit(0, before + size + after),
          "the pads {} and {} do not fit size {}", before, after, size);
  const Dim total = before + size + after;
  const Dim begin = lesser(greater(-before, 0), size),
            end = greater(lesser(size + after, size), begin);
  Tensor x = slice(whole, axis, begin, end);
  const Dim front = lesser(greater(before, 0), total), back = total - front - x.dim(axis);
  if (ir::always_equal(front, 0) && ir::always_equal(back, 0)) return x;

  if (call.choice("mode", {"constant", "reflect", "edge", "wrap"}) != "constant") {
    require(ir::can_fit(1, x.dim(axis)), "nothing is left to pad with");
    return pad(x, axis, front, back,
               call.named<PadMode>("mode", {"edge", "reflect", "symmetric", "wrap"}));
  }
  const bool is_given = call.has(2) && !ir::is_empty(call[2]);
  return pad(x, axis, front, back,
             is_given ? call[2] : full({}, call.number("value", 0), x.dtype()));
}

Tensor pad_node(const Call& call) {
  Tensor x = call[0];
  const Dims pads = call.dims("pads", 1);
  const std::vector<int> axes =
      call.has(3) ? resolve_axes(call.known_integers(3), x.rank()) : ir::identity_order(x.rank());
  require(pads.size() == 2 * axes.size(), "needs two pads for each of {} axes", axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    x = pad_axis(call, x, axes[i], pads[i], pads[axes.size() + i]);
  }
  return x;
}

std::int64_t block_size(const Call& call) {
  require(call[0].rank() == 4 && call.has("blocksize"), "needs four axes and a blocksize");
  return call.sizes("blocksize", 1, 1)[0];
}

/// The default, DCR, has the place within a block outside the channel.
bool has_channel_outside(const Call& call) { return call.choice("mode", {"DCR", "CRD"}) == "CRD"; }

/// Channels [a * b] in the order [b * a], where a or b may be -1.
Tensor regrouped(const Tensor& x, const Dim& a, const Dim& b) {
  return reshape(swap_axes(unflatten(x, 1, {a, b}), 1, 2), x.dims());
}

Tensor depth_to_space(const Call& call) {
  const std::int64_t block = block_size(call);
  return pixel_shuffle(has_channel_outside(call) ? call[0] : regrouped(call[0], block * block, -1),
                       block);
}

Tensor space_to_depth(const Call& call) {
  const std::int64_t block = block_size(call);
  const Tensor y = pixel_unshuffle(call[0], block);
  return has_channel_outside(call) ? y : regrouped(y, -1, block * block);
}

}  // namespace

Operators layout_operators() {
  return {
      {"Reshape", reshape_node, "allowzero shape"},
      {"Flatten", flatten_node, "axis"},
      {"Squeeze", squeeze_node, "axes"},
      {"Unsqueeze", unsqueeze_node, "axes"},
      {"Transpose", transpose_node, "perm"},
      {"Expand", expand_node},
      {"Tile", tile_node},
      {"Concat", concat_node, "axis"},
      {"Slice", slice_node, "starts ends axes"},
      {"Split", split_node, "axis split num_outputs"},
      {"Pad", pad_node, "mode pads value"},
      {"DepthToSpace", depth_to_space, "blocksize mode"},
      {"SpaceToDepth", space_to_depth, "blocksize mode"},
  };
}

}  // namespace warploom::onnx
