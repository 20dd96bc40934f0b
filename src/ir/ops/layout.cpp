#include <algorithm>

#include "ir/primitives.h"
#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom {

using namespace ir;

Tensor reshape(const Tensor& x, Shape shape) {
  if (const auto unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    const Shape asked = shape;
    *unknown = 1;
    const std::int64_t known = std::ranges::min(shape) > 0 ? element_count(shape) : 0;
    if (known == 0 || element_count(x.shape()) % known != 0) {
      reject("reshape: no size in place of one -1 makes {} fit {}", to_string(asked),
             to_string(x.type()));
    }
    *unknown = element_count(x.shape()) / known;
  }
  return shape == x.shape() ? x : make<Reshape>({x}, std::move(shape));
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
    reject("unsqueeze: there is no place {} in {}", axis, to_string(x.type()));
  }
  Shape shape = x.shape();
  shape.insert(axis < 0 ? shape.end() + axis + 1 : shape.begin() + axis, 1);
  return reshape(x, shape);
}

Tensor slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t end, std::int64_t step) {
  axis = resolve_axis("slice", x, axis);
  if (begin < 0 || begin >= end || end > x.size(axis) || step < 1) {
    reject("slice: needs 0 <= begin < end <= {} and step > 0; got begin {}, end {}, step {}{}",
           x.size(axis), begin, end, step, describe_operands(std::vector{x}));
  }
  const std::int64_t count = (end - begin - 1) / step + 1;
  return count == x.size(axis) ? x : make<Slice>({x}, axis, begin, count, count == 1 ? 1 : step);
}

Tensor flip(const Tensor& x, int axis) {
  axis = resolve_axis("flip", x, axis);
  return make<Slice>({x}, axis, x.size(axis) - 1, x.size(axis), -1);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  if (const auto* literal = op_of<Literal>(x); literal != nullptr && x.rank() == 0) {
    return make<Literal>({}, TensorType{x.dtype(), shape}, literal->value);
  }
  const int missing = std::max(static_cast<int>(shape.size()) - x.rank(), 0);
  const Tensor aligned = reshape(x, Shape(missing, 1) + x.shape());
  return aligned.shape() == shape ? aligned : make<Expand>({aligned}, shape);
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

Tensor pad(const Tensor& x, int axis, std::int64_t before, std::int64_t after, double value) {
  axis = resolve_axis("pad", x, axis);
  if (before < 0 || after < 0) reject("pad: {} and {} must not be negative", before, after);
  std::vector<Tensor> parts;
  if (before > 0) parts.push_back(full(with_size(x.shape(), axis, before), value, x.dtype()));
  parts.push_back(x);
  if (after > 0) parts.push_back(full(with_size(x.shape(), axis, after), value, x.dtype()));
  return concat(parts, axis);
}

}  // namespace warploom
