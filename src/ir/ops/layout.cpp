#include <algorithm>

#include "ir/primitives.h"
#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom {

using namespace ir;

namespace {

bool has_shape(const Tensor& x, const Dims& shape) {
  return std::ranges::equal(x.dims(), shape, always_equal);
}

}  // namespace

Tensor reshape(const Tensor& x, Dims shape) {
  const auto is_open = [](const Dim& dim) { return dim.is_number() && dim == -1; };
  if (const auto unknown = std::ranges::find_if(shape, is_open); unknown != shape.end()) {
    const Dims asked = shape;
    *unknown = 1;
    const auto is_positive = [](const Dim& dim) { return !dim.is_number() || dim > 0; };
    const Dim known = std::ranges::all_of(shape, is_positive) ? element_count(shape) : Dim(0);
    if ((known.is_number() && known == 0) || !can_equal(element_count(x.dims()) % known, 0)) {
      reject("reshape: no size in place of one -1 makes {} fit {}", to_string(asked),
             to_string(x.spec()));
    }
    *unknown = element_count(x.dims()) / known;
  }
  return has_shape(x, shape) ? x : make<Reshape>({x}, std::move(shape));
}

Tensor transpose(const Tensor& x, const std::vector<int>& order) {
  std::vector<int> resolved = order;
  for (int& axis : resolved) axis = resolve_axis("transpose", x, axis);
  return resolved == identity_order(x.rank()) ? x : make<Transpose>({x}, std::move(resolved));
}

Tensor swap_axes(const Tensor& x, int first, int second) {
  std::vector<int> order = identity_order(x.rank());
  std::swap(order[resolve_axis("swap_axes", x, first)],
            order[resolve_axis("swap_axes", x, second)]);
  return transpose(x, order);
}

Tensor unsqueeze(const Tensor& x, int axis) {
  if (axis < -x.rank() - 1 || axis > x.rank()) {
    reject("unsqueeze: there is no place {} in {}", axis, to_string(x.spec()));
  }
  Dims shape = x.dims();
  shape.insert(axis < 0 ? shape.end() + axis + 1 : shape.begin() + axis, 1);
  return reshape(x, shape);
}

Tensor slice(const Tensor& x, int axis, const Dim& begin, const Dim& end, std::int64_t step) {
  axis = resolve_axis("slice", x, axis);
  if (!can_fit(0, begin) || !can_fit(begin, end) || !can_fit(end, x.dim(axis)) || step < 1) {
    reject("slice: needs 0 <= begin <= end <= {} and step > 0; got begin {}, end {}, step {}{}",
           x.dim(axis), begin, end, step, describe_operands(std::vector{x}));
  }
  const Dim count = (end - begin - 1) / step + 1;
  if (always_equal(count, x.dim(axis)) && always_equal(begin, 0)) return x;
  return make<Slice>({x}, axis, begin, count, always_equal(count, 1) ? 1 : step);
}

Tensor flip(const Tensor& x, int axis) {
  axis = resolve_axis("flip", x, axis);
  return make<Slice>({x}, axis, x.dim(axis) - 1, x.dim(axis), -1);
}

Tensor expand(const Tensor& x, const Dims& shape) {
  if (const auto* literal = op_of<Literal>(x); literal != nullptr && x.rank() == 0) {
    return make<Literal>({}, TensorSpec{x.dtype(), shape}, literal->value);
  }
  const int missing = std::max(static_cast<int>(shape.size()) - x.rank(), 0);
  const Tensor aligned = reshape(x, Dims(missing, 1) + x.dims());
  return has_shape(aligned, shape) ? aligned : make<Expand>({aligned}, shape);
}

Tensor concat(const std::vector<Tensor>& parts, int axis) {
  if (parts.empty()) reject("concat: needs at least one part");
  axis = resolve_axis("concat", parts[0], axis);
  if (parts.size() == 1) return parts[0];
  DType dtype = parts[0].dtype();
  for (const Tensor& part : parts) dtype = promote(dtype, part.dtype());
  std::vector<Tensor> converted = parts;
  for (Tensor& part : converted) part = cast(part, dtype);
  return make<Concat>(std::move(converted), axis);
}

Tensor pad(const Tensor& x, int axis, const Dim& before, const Dim& after, double value) {
  axis = resolve_axis("pad", x, axis);
  if (!can_fit(0, before) || !can_fit(0, after))
    reject("pad: {} and {} must not be negative", before, after);
  std::vector<Tensor> parts;
  if (!always_equal(before, 0))
    parts.push_back(full(with_size(x.dims(), axis, before), value, x.dtype()));
  parts.push_back(x);
  if (!always_equal(after, 0))
    parts.push_back(full(with_size(x.dims(), axis, after), value, x.dtype()));
  return concat(parts, axis);
}

}  // namespace warploom
