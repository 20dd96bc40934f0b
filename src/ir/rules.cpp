#include "ir/rules.h"

#include <algorithm>
#include <numeric>

#include "ir/primitives.h"
#include "warploom/ops.h"

warploom::Shape warploom::operator+(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

warploom::Dims warploom::operator+(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

namespace warploom::ir {
namespace {

/// The name of the weight or input that `x` is a converted or rearranged copy of.
std::string origin_of(Tensor x) {
  while (op_of<ViewOp>(x) != nullptr || is_cast(x)) x = Tensor(input_of(x));
  if (const auto* weight = op_of<Constant>(x)) return weight->label;
  if (const auto* weight = op_of<Regrouped>(x)) return weight->label;
  if (const auto* port = op_of<Input>(x)) return port->label;
  return {};
}

}  // namespace

std::string describe_operands(Inputs operands) {
  std::string text;
  for (const Tensor& operand : operands) {
    if (!operand) continue;
    const std::string origin = origin_of(operand);
    text += fmt::format("{}{}{}{}", text.empty() ? " (operands: " : ", ", to_string(operand.spec()),
                        origin.empty() ? "" : " ", origin);
  }
  return text.empty() ? text : text + ")";
}

int resolve_axis(std::string_view op, const Tensor& x, int axis) {
  if (axis < -x.rank() || axis >= x.rank()) {
    reject("{}: there is no axis {} in {}", op, axis, to_string(x.spec()));
  }
  return axis < 0 ? axis + x.rank() : axis;
}

void require_valid(const Dims& shape) {
  if (shape.are_numbers()) {
    element_count(shape.numbers());
    return;
  }
  for (const Dim& dim : shape) {
    require(can_fit(0, dim), "shape {} has a negative size", to_string(shape));
  }
}

std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  const auto is_one = [](const Dim& dim) { return dim.is_number() && dim == 1; };
  Dims result = a;
  for (std::size_t i = 0; i < b.size(); ++i) {
    Dim& size = result[a.size() - b.size() + i];
    if (is_one(b[i])) continue;
    if (!is_one(size) && can_equal(size, b[i])) {
      if (b[i].is_number()) size = b[i];
    } else if (size == 1) {
      size = b[i];
    } else if (b[i] != 1) {
      return std::nullopt;
    }
  }
  return result;
}

bool broadcasts_to(const Dims& from, const Dims& to) {
  const std::optional<Dims> joint = broadcast_shapes(from, to);
  return joint && can_equal(*joint, to);
}

DType promote(DType a, DType b) {
  if (a == b || b == DType::boolean) return a;
  if (a == DType::boolean) return b;
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (size_of(a) < size_of(b)) std::swap(a, b);
  if (is_float(a)) return size_of(a) > size_of(b) ? a : DType::f32;
  if (size_of(a) > size_of(b) && (is_unsigned(b) || !is_unsigned(a))) return a;
  return size_of(a) < 4 ? DType::i32 : DType::i64;
}

Tensor widened(const Tensor& x) { return cast(x, working_type(x.dtype())); }

Tensor dot(const Tensor& a, const Tensor& b) {
  if (a.dtype() != DType::f64 && b.dtype() != DType::f64) return make<Dot>({a, b});
  return sum(unsqueeze(cast(a, DType::f64), 2) * unsqueeze(cast(b, DType::f64), 1), {-1});
}

std::vector<int> identity_order(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace warploom::ir
