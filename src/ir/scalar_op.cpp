#include "ir/scalar_op.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/fail.h"

namespace warploom::ir {
namespace {

using enum OperandRule;

constexpr ScalarOpTraits cheap(std::string_view name, int arity, OperandRule operands) {
  return {name, arity, operands, false, false};
}
constexpr ScalarOpTraits costly(std::string_view name, int arity = 1) {
  return {name, arity, floating, false, true};
}
constexpr ScalarOpTraits comparison(std::string_view name) { return {name, 2, any, true, false}; }

// In the order of ScalarOp.
constexpr std::array table{
    cheap("cast", 1, any),
    cheap("neg", 1, numeric),
    cheap("abs", 1, numeric),
    costly("exp"),
    costly("log"),
    costly("sqrt"),
    costly("rsqrt"),
    costly("sin"),
    costly("cos"),
    costly("tanh"),
    costly("erf"),
    costly("sigmoid"),
    costly("silu"),
    costly("gelu"),
    costly("gelu_tanh"),
    cheap("floor", 1, floating),
    cheap("ceil", 1, floating),
    cheap("round", 1, floating),
    cheap("add", 2, numeric),
    cheap("sub", 2, numeric),
    cheap("mul", 2, numeric),
    cheap("div", 2, numeric),
    cheap("mod", 2, numeric),
    cheap("min", 2, numeric),
    cheap("max", 2, numeric),
    costly("pow", 2),
    cheap("bit_and", 2, integer),
    cheap("bit_or", 2, integer),
    cheap("bit_xor", 2, integer),
    cheap("shift_left", 2, integer),
    cheap("shift_right", 2, integer),
    comparison("equal"),
    comparison("not_equal"),
    comparison("less"),
    comparison("less_equal"),
    cheap("logical_and", 2, boolean),
    cheap("logical_or", 2, boolean),
    cheap("logical_not", 1, boolean),
    cheap("select", 3, any),
};
static_assert(table.size() == static_cast<std::size_t>(ScalarOp::select) + 1);

Number wrap(std::uint64_t bits, DType dtype) {
  switch (dtype) {
    case DType::i32: return static_cast<std::int32_t>(bits);
    case DType::i16: return static_cast<std::int16_t>(bits);
    case DType::i8: return static_cast<std::int8_t>(bits);
    case DType::u64: return bits;
    case DType::u32: return static_cast<std::uint32_t>(bits);
    case DType::u16: return static_cast<std::uint16_t>(bits);
    case DType::u8: return static_cast<std::uint8_t>(bits);
    default: return static_cast<std::int64_t>(bits);
  }
}

/// Of a value in the range of i64 or of u64.
std::uint64_t bits_of(Number value) {
  return value < 0 ? static_cast<std::int64_t>(value) : static_cast<std::uint64_t>(value);
}

Number convert(Number value, DType dtype, DType source) {
  if (is_integer(dtype)) {
    const Number top = (dtype == DType::u64 || source == DType::u64 ? 0x1p64L : 0x1p63L) - 1;
    return std::isnan(value) ? 0 : wrap(bits_of(std::clamp(value, -0x1p63L, top)), dtype);
  }
  alignas(double) std::array<std::byte, sizeof(double)> element{};
  write_element(dtype, element.data(), 0, value);
  return read_element(dtype, element.data(), 0);
}

// Unsigned arithmetic wraps, where signed overflow would be undefined.
std::uint64_t integer_arithmetic(ScalarOp op, Number x, Number y) {
  const std::uint64_t a = bits_of(x), b = bits_of(y);
  const auto signed_a = static_cast<std::int64_t>(a), signed_b = static_cast<std::int64_t>(b);
  const bool is_signed = x < 0 || y < 0;
  switch (op) {
    case ScalarOp::neg: return -a;
    case ScalarOp::abs: return x < 0 ? -a : a;
    case ScalarOp::add: return a + b;
    case ScalarOp::sub: return a - b;
    case ScalarOp::mul: return a * b;
    case ScalarOp::div: return y == 0 ? 0 : y == -1 ? -a : is_signed ? signed_a / signed_b : a / b;
    case ScalarOp::mod: return y == 0 || y == -1 ? 0 : is_signed ? signed_a % signed_b : a % b;
    case ScalarOp::min: return x < y ? a : b;
    case ScalarOp::max: return x > y ? a : b;
    case ScalarOp::bit_and: return a & b;
    case ScalarOp::bit_or: return a | b;
    case ScalarOp::bit_xor: return a ^ b;
    case ScalarOp::shift_left: return b < 64 ? a << b : 0;
    case ScalarOp::shift_right:
      if (x < 0) return signed_a >> std::min<std::uint64_t>(b, 63);
      return b < 64 ? a >> b : 0;
    default: fail(ErrorKind::internal, "{} is not integer arithmetic", traits(op).name);
  }
}

}  // namespace

double float_arithmetic(ScalarOp op, double x, double y) {
  switch (op) {
    case ScalarOp::neg: return -x;
    case ScalarOp::abs: return std::abs(x);
    case ScalarOp::exp: return std::exp(x);
    case ScalarOp::log: return std::log(x);
    case ScalarOp::sqrt: return std::sqrt(x);
    case ScalarOp::rsqrt: return 1 / std::sqrt(x);
    case ScalarOp::sin: return std::sin(x);
    case ScalarOp::cos: return std::cos(x);
    case ScalarOp::tanh: return std::tanh(x);
    case ScalarOp::erf: return std::erf(x);
    case ScalarOp::sigmoid: return 1 / (1 + std::exp(-x));
    case ScalarOp::silu: return x / (1 + std::exp(-x));
    case ScalarOp::gelu: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case ScalarOp::gelu_tanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case ScalarOp::floor: return std::floor(x);
    case ScalarOp::ceil: return std::ceil(x);
    case ScalarOp::round: return std::nearbyint(x);
    case ScalarOp::add: return x + y;
    case ScalarOp::sub: return x - y;
    case ScalarOp::mul: return x * y;
    case ScalarOp::div: return x / y;
    case ScalarOp::mod: return std::fmod(x, y);
    case ScalarOp::min: return x < y || std::isnan(x) ? x : y;
    case ScalarOp::max: return x > y || std::isnan(x) ? x : y;
    case ScalarOp::pow: return std::pow(x, y);
    default: fail(ErrorKind::internal, "{} is not float arithmetic", traits(op).name);
  }
}

const ScalarOpTraits& traits(ScalarOp op) { return table.at(static_cast<std::size_t>(op)); }

std::string_view to_string(ReduceOp op) {
  return op == ReduceOp::sum ? "sum" : traits(combiner(op)).name;
}

ScalarOp combiner(ReduceOp op) {
  if (op == ReduceOp::sum) return ScalarOp::add;
  return op == ReduceOp::min ? ScalarOp::min : ScalarOp::max;
}

Number evaluate(ScalarOp op, DType result, std::span<const Number> operands, DType source) {
  const Number x = operands[0];
  const Number y = operands.size() > 1 ? operands[1] : 0;
  switch (op) {
    case ScalarOp::cast: return convert(x, result, source);
    case ScalarOp::equal: return x == y;
    case ScalarOp::not_equal: return x != y;
    case ScalarOp::less: return x < y;
    case ScalarOp::less_equal: return x <= y;
    case ScalarOp::logical_and: return x != 0 && y != 0;
    case ScalarOp::logical_or: return x != 0 || y != 0;
    case ScalarOp::logical_not: return x == 0;
    case ScalarOp::select: return x != 0 ? y : operands[2];
    default:
      if (is_integer(result)) return wrap(integer_arithmetic(op, x, y), result);
      return float_arithmetic(op, static_cast<double>(x), static_cast<double>(y));
  }
}

}  // namespace warploom::ir
