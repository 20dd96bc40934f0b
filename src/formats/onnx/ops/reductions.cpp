#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/onnx/operators.h"

namespace warploom::onnx {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

using Axes = std::vector<int>;

// Each of these keeps the reduced axes, with size 1.

Tensor total(const Tensor& x, const Axes& axes) { return sum(x, axes, true); }
Tensor largest(const Tensor& x, const Axes& axes) { return max(x, axes, true); }
Tensor smallest(const Tensor& x, const Axes& axes) { return min(x, axes, true); }
Tensor l1(const Tensor& x, const Axes& axes) { return total(abs(x), axes); }
Tensor squares(const Tensor& x, const Axes& axes) { return total(x * x, axes); }
Tensor l2(const Tensor& x, const Axes& axes) { return sqrt(squares(x, axes)); }
Tensor log_sum(const Tensor& x, const Axes& axes) { return log(total(x, axes)); }

Tensor average(const Tensor& x, const Axes& axes) {
  const Tensor all = total(x, axes);
  const std::int64_t count = element_count(x.shape()) / element_count(all.shape());
  return all / count;
}

Tensor multiplied(const Tensor& x, const Axes& axes) {
  Tensor y = x;
  for (const int axis : axes) y = swap_axes(product(swap_axes(y, axis, -1)), axis, -1);
  return y;
}

/// What a reduction gives for no elements.
enum class Neutral { zero, one, lowest, highest, none };

Tensor neutral_value(Neutral neutral, const TensorType& type) {
  if (neutral == Neutral::zero || neutral == Neutral::one) {
    return full(type.shape, neutral == Neutral::one ? 1 : 0, type.dtype);
  }
  const bool high = neutral == Neutral::highest;
  if (type.dtype == DType::boolean) return full(type.shape, high ? 1 : 0, type.dtype);
  if (neutral == Neutral::none || !is_float(type.dtype)) refuse("an empty input");
  return full(type.shape, high ? infinity : -infinity, type.dtype);
}

template <Tensor (*reduce)(const Tensor&, const Axes&), Neutral neutral>
Values reduction(const Call& call) {
  const Value& x = call.value(0);
  Axes axes = resolve_axes(call.list("axes", 1), x.rank());
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = ir::identity_order(x.rank());
  TensorType type{x.type.dtype, {}};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis) != 0;
    if (!is_reduced || call.flag("keepdims", true)) {
      type.shape.push_back(is_reduced ? 1 : x.shape()[axis]);
    }
  }
  if (element_count(type.shape) == 0) return {Value(type)};
  if (x.is_empty()) return {neutral_value(neutral, type)};
  const Tensor wide = is_float(type.dtype) ? widened(x.tensor) : cast(x.tensor, DType::i64);
  return {reshape(cast(reduce(wide, axes), type.dtype), type.shape)};
}

/// Reverses the order of values. Negation would wrap for integers.
Tensor reversed(const Tensor& x) { return is_float(x.dtype()) ? -x : -1 - cast(x, DType::i64); }

Tensor index_of_largest(const Call& call, const Tensor& x) {
  const int axis = call.axis(x.rank(), 0);
  const bool keep = call.flag("keepdims", true);
  if (!call.flag("select_last_index")) return argmax(x, axis, keep);
  return x.size(axis) - 1 - argmax(flip(x, axis), axis, keep);
}

/// With few wanted, each is the largest of those after the one before. That takes k passes.
Tensor top_by_selection(const Tensor& x, std::int64_t k) {
  const Tensor place = arange(x.size(-1), DType::i64), lowest = min(x, {-1}, true);
  std::vector<Tensor> found{argmax(x, -1, true)};
  while (std::ssize(found) < k) {
    const Tensor last = take_along(x, found.back(), -1);
    const Tensor left = logical_or(x < last, logical_and(equal(x, last), place > found.back()));
    const Tensor best = logical_and(left, equal(x, max(where(left, x, lowest), {-1}, true)));
    found.push_back(min(where(best, place, x.size(-1)), {-1}, true));
  }
  return concat(found, -1);
}

/// An element's rank is the number of those that come before it. That takes n passes.
Tensor top_by_ranking(const Tensor& x, std::int64_t k) {
  const Tensor place = arange(x.size(-1), DType::i64);
  const Tensor own = unsqueeze(x, -1), other = unsqueeze(x, -2);
  const Tensor before =
      logical_or(other > own, logical_and(equal(other, own), place < unsqueeze(place, -1)));
  const Tensor ranks = unsqueeze(sum(before, {-1}), -2);
  return sum(where(equal(ranks, unsqueeze(arange(k), -1)), place, 0), {-1});
}

Values top_k(const Call& call) {
  const int axis = call.axis(call[0].rank(), -1);
  const Tensor x = swap_axes(call[0], axis, -1);
  const std::int64_t k = call.has(1) ? call.known_integer(1) : call.integer("k");
  require(k >= 0 && k <= x.size(-1), "k is {}, and the axis has size {}", k, x.size(-1));
  if (k == 0) {
    const Shape shape = with_size(call[0].shape(), axis, 0);
    return {Value(TensorType{x.dtype(), shape}), Value(TensorType{DType::i64, shape})};
  }
  Tensor keys = is_float(x.dtype()) ? where(equal(x, x), x, infinity) : x;
  if (!call.flag("largest", true)) keys = reversed(keys);
  const bool is_few = k <= 64 && 8 * k <= x.size(-1);
  const Tensor indices = is_few ? top_by_selection(keys, k) : top_by_ranking(keys, k);
  return {swap_axes(take_along(x, indices, -1), axis, -1), swap_axes(indices, axis, -1)};
}

/// Each step doubles the number of terms in every sum.
Tensor cumulative_sum(const Call& call) {
  const int axis = resolve_axes({call.known_integer(1)}, call[0].rank())[0];
  const std::int64_t size = call[0].size(axis);
  const auto shifted = [&](const Tensor& x, std::int64_t by) {
    return call.flag("reverse") ? slice(pad(x, axis, 0, by), axis, by, by + size)
                                : slice(pad(x, axis, by, 0), axis, 0, size);
  };
  Tensor y = is_float(call[0].dtype()) ? widened(call[0]) : call[0];
  if (call.flag("exclusive")) y = shifted(y, 1);
  for (std::int64_t by = 1; by < size; by *= 2) y = y + shifted(y, by);
  return cast(y, call[0].dtype());
}

Tensor log_softmax(const Tensor& x, int axis) {
  const Tensor shifted = widened(x) - largest(x, {axis});
  return cast(shifted - log_sum_exp(shifted, {axis}), x.dtype());
}

Tensor hardmax(const Tensor& x, int axis) {
  return cast(equal(argmax(x, axis, true), along(arange(x.size(axis)), axis, x.rank())), x.dtype());
}

/// Before opset 13, these worked on all the axes from "axis" on, as one.
template <Tensor (*function)(const Tensor&, int)>
Tensor like_softmax(const Call& call) {
  const Tensor& x = call[0];
  if (call.opset >= 13) return function(x, call.axis(x.rank(), -1));
  const int axis = call.axis(x.rank(), 1);
  return reshape(function(reshape(x, sub_shape(x.shape(), 0, axis) + Shape{-1}), axis), x.shape());
}

}  // namespace

// The largest term is 1, and is kept apart so that the others are not lost beside it.
Tensor log_sum_exp(const Tensor& x, const Axes& axes) {
  const Tensor wide = widened(x), peak = largest(wide, axes);
  const Tensor is_peak = equal(wide, peak);
  const Tensor ties = total(where(is_peak, 1, 0), axes) - 1;
  return peak + log1p(total(where(is_peak, 0, exp(wide - peak)), axes) + ties);
}

Tensor product(Tensor x) {
  while (x.size(-1) > 1) {
    x = pad(x, -1, 0, x.size(-1) % 2, 1);
    x = slice(x, -1, 0, x.size(-1) / 2) * slice(x, -1, x.size(-1) / 2, x.size(-1));
  }
  return x;
}

Operators reduction_operators() {
  using C = const Call&;
  using enum Neutral;
  constexpr std::string_view reduce = "axes keepdims noop_with_empty_axes";
  constexpr std::string_view pick = "axis keepdims select_last_index";
  return {
      {"ReduceSum", reduction<total, zero>, reduce},
      {"ReduceMean", reduction<average, none>, reduce},
      {"ReduceMax", reduction<largest, lowest>, reduce},
      {"ReduceMin", reduction<smallest, highest>, reduce},
      {"ReduceProd", reduction<multiplied, one>, reduce},
      {"ReduceL1", reduction<l1, zero>, reduce},
      {"ReduceL2", reduction<l2, zero>, reduce},
      {"ReduceSumSquare", reduction<squares, zero>, reduce},
      {"ReduceLogSum", reduction<log_sum, lowest>, reduce},
      {"ReduceLogSumExp", reduction<log_sum_exp, lowest>, reduce},
      {"ArgMax", [](C c) { return index_of_largest(c, c[0]); }, pick},
      {"ArgMin", [](C c) { return index_of_largest(c, reversed(c[0])); }, pick},
      {"TopK", top_k, "axis k largest sorted"},
      {"CumSum", cumulative_sum, "exclusive reverse"},
      {"Softmax", like_softmax<softmax>, "axis"},
      {"LogSoftmax", like_softmax<log_softmax>, "axis"},
      {"Hardmax", like_softmax<hardmax>, "axis"},
  };
}

}  // namespace warploom::onnx
