#pragma once

// Pieces from which the ops' type rules are written.

#include <optional>

#include "base/fail.h"
#include "ir/node.h"

namespace warploom {

/// The axes of `front`, then those of `back`.
Shape operator+(Shape front, const Shape& back);
Dims operator+(Dims front, const Dims& back);

}  // namespace warploom

namespace warploom::ir {

/// Within Op::infer, the node adds the op's name and its operands to the message.
template <typename... Args>
void require(bool condition, fmt::format_string<Args...> rule, Args&&... args) {
  if (!condition) reject(rule, std::forward<Args>(args)...);
}

/// Such as " (operands: f32[2, 3], f32[4, 5] fc1.weight)".
std::string describe_operands(Inputs operands);

/// An axis of `x` counted from the front.
int resolve_axis(std::string_view op, const Tensor& x, int axis);

/// No size is negative, and their product does not overflow.
void require_valid(const Dims& shape);

/// Sizes that may turn out equal are taken to be so.
std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b);
bool broadcasts_to(const Dims& from, const Dims& to);

/// The narrowest type for values of both.
DType promote(DType a, DType b);

/// The type in which a formula of several steps is worked out: f32, or f64 for that.
inline DType working_type(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }
/// `x` in its working type.
Tensor widened(const Tensor& x);

/// Dot, for operands of any float type. In f64 it is a sum of products, which no matmul kernel is.
Tensor dot(const Tensor& a, const Tensor& b);

/// Axes [begin, end) of a shape. A negative `end` counts from the back.
template <typename Sizes = Shape>
Sizes sub_shape(const Sizes& shape, int begin, int end) {
  return Sizes(shape.begin() + begin, end < 0 ? shape.end() + end : shape.begin() + end);
}

template <typename Sizes = Shape>
Sizes with_size(Sizes shape, int axis, const typename Sizes::value_type& size) {
  shape[axis < 0 ? shape.size() + axis : axis] = size;
  return shape;
}

/// 0, 1, ..., rank - 1.
std::vector<int> identity_order(int rank);

}  // namespace warploom::ir
