#include <algorithm>
#include <array>
#include <initializer_list>

#include "ir/composites.h"
#include "ir/primitives.h"
#include "ir/rules.h"
#include "warploom/bitwise.h"
#include "warploom/ops.h"

namespace warploom {
namespace {

using namespace ir;

/// The type in which an op's value operands meet.
DType common_type(ScalarOp op, std::initializer_list<Operand> operands) {
  std::optional<DType> common;
  bool fractional = traits(op).operands == OperandRule::floating;
  bool has_number = false;
  for (const Operand& operand : operands) {
    if (const std::optional<double> number = operand.number()) {
      has_number = true;
      fractional = fractional || operand.is_floating() || !holds_exactly(DType::i64, *number);
    } else if (operand.is_size()) {
      has_number = true;
    } else {
      common = promote(common.value_or(DType::boolean), operand.tensor().dtype());
    }
  }
  if (!common || (fractional && !is_float(*common))) return DType::f32;
  return has_number && common == DType::boolean ? DType::i32 : *common;
}

std::int64_t largest_of(DType dtype) {
  return static_cast<std::int64_t>(std::min(range_of(dtype).second, range_of(DType::i64).second));
}

/// Broadcasts and converts the operands, then applies `op`. Only select has a condition.
Tensor apply(ScalarOp op, std::initializer_list<Operand> operands, const Tensor& condition = {}) {
  const DType dtype = common_type(op, operands);
  std::vector<Tensor> inputs;
  if (condition) inputs.push_back(condition);
  for (const Operand& operand : operands) {
    const std::optional<double> number = operand.number();
    inputs.push_back(number ? full({}, *number, dtype) : cast(operand.tensor(), dtype));
  }
  Dims shape;
  for (const Tensor& input : inputs) {
    std::optional<Dims> joint = broadcast_shapes(shape, input.dims());
    if (!joint)
      reject("{}: the shapes do not broadcast{}", traits(op).name, describe_operands(inputs));
    shape = std::move(*joint);
  }
  for (Tensor& input : inputs) input = expand(input, shape);
  return make<Elementwise>(std::move(inputs), op);
}

}  // namespace

Types ir::Swiglu::infer(Inputs inputs) const {
  require(is_float(inputs[0].dtype()) && can_equal(inputs[0].spec(), inputs[1].spec()),
          "needs two floats of one type and shape");
  return {inputs[0].spec()};
}

std::vector<Tensor> ir::Swiglu::decompose(Inputs inputs) const {
  return {silu(inputs[0]) * inputs[1]};
}

Tensor full(Dims shape, double value, DType dtype) {
  Number held = value;
  if (is_float(dtype)) held = evaluate(ScalarOp::cast, dtype, std::array{held});
  return make<Literal>({}, TensorSpec{dtype, std::move(shape)}, held);
}

Tensor arange(const Dim& count, DType dtype) {
  if (!is_float(dtype) && size_of(dtype) < 8 && !can_fit(count - 1, largest_of(dtype))) {
    reject("arange: {} cannot count to {}", to_string(dtype), count - 1);
  }
  return cast(make<Iota>({}, count), dtype);
}

Tensor scalar(const Dim& size, DType dtype) {
  if (!size.is_number()) return cast(reshape(make<Iota>({}, 1, size), {}), dtype);
  return cast(make<Literal>({}, TensorSpec{DType::i64, {}}, static_cast<std::int64_t>(size)),
              dtype);
}

Operand::Operand(const Dim& size) : is_size_(!size.is_number()) {
  if (is_size_) {
    tensor_ = scalar(size);
  } else {
    number_ = static_cast<double>(size);
  }
}

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (is_quantised(dtype)) reject("cast: use quantise() to store a weight as {}", to_string(dtype));
  return make<Elementwise>({x}, ScalarOp::cast, dtype);
}

Tensor operator+(const Operand& a, const Operand& b) { return apply(ScalarOp::add, {a, b}); }
Tensor operator-(const Operand& a, const Operand& b) { return apply(ScalarOp::sub, {a, b}); }
Tensor operator*(const Operand& a, const Operand& b) { return apply(ScalarOp::mul, {a, b}); }
Tensor operator/(const Operand& a, const Operand& b) { return apply(ScalarOp::div, {a, b}); }
Tensor operator%(const Operand& a, const Operand& b) { return apply(ScalarOp::mod, {a, b}); }
Tensor operator-(const Tensor& x) { return apply(ScalarOp::neg, {x}); }
Tensor pow(const Operand& base, const Operand& exponent) {
  return apply(ScalarOp::pow, {base, exponent});
}
Tensor minimum(const Operand& a, const Operand& b) { return apply(ScalarOp::min, {a, b}); }
Tensor maximum(const Operand& a, const Operand& b) { return apply(ScalarOp::max, {a, b}); }

Tensor equal(const Operand& a, const Operand& b) { return apply(ScalarOp::equal, {a, b}); }
Tensor not_equal(const Operand& a, const Operand& b) { return apply(ScalarOp::not_equal, {a, b}); }
Tensor operator<(const Operand& a, const Operand& b) { return apply(ScalarOp::less, {a, b}); }
Tensor operator<=(const Operand& a, const Operand& b) {
  return apply(ScalarOp::less_equal, {a, b});
}
Tensor operator>(const Operand& a, const Operand& b) { return b < a; }
Tensor operator>=(const Operand& a, const Operand& b) { return b <= a; }
Tensor logical_and(const Tensor& a, const Tensor& b) {
  return apply(ScalarOp::logical_and, {a, b});
}
Tensor logical_or(const Tensor& a, const Tensor& b) { return apply(ScalarOp::logical_or, {a, b}); }
Tensor logical_not(const Tensor& x) { return apply(ScalarOp::logical_not, {x}); }
Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  return apply(ScalarOp::select, {if_true, if_false}, condition);
}

Tensor operator&(const Operand& a, const Operand& b) { return apply(ScalarOp::bit_and, {a, b}); }
Tensor operator|(const Operand& a, const Operand& b) { return apply(ScalarOp::bit_or, {a, b}); }
Tensor operator^(const Operand& a, const Operand& b) { return apply(ScalarOp::bit_xor, {a, b}); }
Tensor operator~(const Tensor& x) { return x ^ cast(full({}, -1, DType::i64), x.dtype()); }
Tensor shift_left(const Operand& x, const Operand& count) {
  return apply(ScalarOp::shift_left, {x, count});
}
Tensor shift_right(const Operand& x, const Operand& count) {
  return apply(ScalarOp::shift_right, {x, count});
}

Tensor abs(const Tensor& x) { return apply(ScalarOp::abs, {x}); }
Tensor exp(const Tensor& x) { return apply(ScalarOp::exp, {x}); }
Tensor log(const Tensor& x) { return apply(ScalarOp::log, {x}); }
Tensor sqrt(const Tensor& x) { return apply(ScalarOp::sqrt, {x}); }
Tensor rsqrt(const Tensor& x) { return apply(ScalarOp::rsqrt, {x}); }
Tensor sin(const Tensor& x) { return apply(ScalarOp::sin, {x}); }
Tensor cos(const Tensor& x) { return apply(ScalarOp::cos, {x}); }
Tensor tanh(const Tensor& x) { return apply(ScalarOp::tanh, {x}); }
Tensor erf(const Tensor& x) { return apply(ScalarOp::erf, {x}); }
Tensor floor(const Tensor& x) { return apply(ScalarOp::floor, {x}); }
Tensor ceil(const Tensor& x) { return apply(ScalarOp::ceil, {x}); }
Tensor round(const Tensor& x) { return apply(ScalarOp::round, {x}); }

Tensor relu(const Tensor& x) { return maximum(x, 0); }
Tensor sigmoid(const Tensor& x) { return apply(ScalarOp::sigmoid, {x}); }
Tensor silu(const Tensor& x) { return apply(ScalarOp::silu, {x}); }
Tensor gelu(const Tensor& x) { return apply(ScalarOp::gelu, {x}); }
Tensor gelu_tanh(const Tensor& x) { return apply(ScalarOp::gelu_tanh, {x}); }
Tensor swiglu(const Tensor& gate, const Tensor& up) { return make<Swiglu>({gate, up}); }

}  // namespace warploom
