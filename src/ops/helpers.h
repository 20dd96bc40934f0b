#pragma once

// What the files of the op library share.

#include <limits>
#include <string_view>

#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom::ops {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Refuses a call, naming the op, its rule and its operands.
template <typename... Args>
void check(bool condition, std::string_view op, const std::vector<Tensor>& operands,
           fmt::format_string<Args...> rule, Args&&... args) {
  if (condition) return;
  reject("{}: {}{}", op, fmt::format(rule, std::forward<Args>(args)...),
         ir::describe_operands(operands));
}

/// `y`, worked out from `x`, in the type of `x`; as it is if `x` is no float.
inline Tensor rounded_like(const Tensor& y, const Tensor& x) {
  return is_float(x.dtype()) ? cast(y, x.dtype()) : y;
}

/// A vector, reshaped to lie along one axis of a tensor of rank `rank`.
inline Tensor along(const Tensor& vector, int axis, int rank) {
  return reshape(vector, ir::with_size(Dims(rank, 1), axis, vector.dim(0)));
}

/// [outer, size of the axis, inner]
inline Dims around(const Dims& dims, int axis) {
  const auto rank = static_cast<int>(dims.size());
  return {product(ir::sub_shape(dims, 0, axis)), dims[axis],
          product(ir::sub_shape(dims, axis + 1, rank))};
}

/// `dims` with others in place of one.
inline Dims replacing(const Dims& dims, int axis, const Dims& others) {
  const auto rank = static_cast<int>(dims.size());
  return ir::sub_shape(dims, 0, axis) + others + ir::sub_shape(dims, axis + 1, rank);
}

inline Tensor as_tensor(const Operand& x, DType dtype) {
  const std::optional<double> number = x.number();
  return number ? full({}, *number, dtype) : cast(x.tensor(), dtype);
}

/// The values as f32, f64, i32 or i64, in the same order; and back.
Tensor comparable(const Tensor& x);
Tensor from_comparable(const Tensor& x, DType dtype);

/// The least or the greatest value of a type.
Tensor extreme(DType dtype, bool greatest);

}  // namespace warploom::ops
