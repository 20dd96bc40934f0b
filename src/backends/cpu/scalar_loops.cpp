#include "backends/cpu/scalar_loops.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/fail.h"

namespace warploom::cpu {
namespace {

using ir::ScalarOp;
using Int = std::int64_t;
using Bits = std::uint64_t;  // Its arithmetic wraps.

template <typename Function, typename... In, std::size_t... I>
void map_elements(const Map& map, std::index_sequence<I...> /*inputs*/) {
  using Out = decltype(Function{}(In{}...));
  const std::int64_t cols = map.cols;
  const std::array<std::int64_t, sizeof...(In)> step{(map.in[I].varies ? 1 : 0)...};
  for (std::int64_t row = 0; row < map.rows; ++row) {
    const std::tuple in{static_cast<const In*>(map.in[I].data) + row * map.in[I].row_stride...};
    Out* out = static_cast<Out*>(map.out) + row * map.out_stride;
    for (std::int64_t col = 0; col < cols; ++col) {
      out[col] = Function{}(std::get<I>(in)[col * step[I]]...);
    }
  }
}

/// The loop for a lambda without captures, whose arguments have the types `In`.
template <typename... In, typename Function>
MapLoop loop(Function /*function*/) {
  return
      [](const Map& map) { map_elements<Function, In...>(map, std::index_sequence_for<In...>{}); };
}

float as_number(bool value) { return value ? 1 : 0; }

Int negate(Int x) { return static_cast<Int>(-static_cast<Bits>(x)); }
Int add(Int a, Int b) { return static_cast<Int>(static_cast<Bits>(a) + static_cast<Bits>(b)); }

/// The hardware traps on a zero divisor, and on the lowest integer divided by -1.
Int divide(Int a, Int b) {
  if (b == -1) return negate(a);
  return b == 0 ? 0 : a / b;
}
Int modulo(Int a, Int b) { return b == 0 || b == -1 ? 0 : a % b; }

Int to_integer(Int x) { return x; }
Int to_integer(Bits x) { return static_cast<Int>(x); }
Int to_integer(double x) {
  if (std::isnan(x)) return 0;
  if (x >= 0x1p63) return std::numeric_limits<Int>::max();
  return x <= -0x1p63 ? std::numeric_limits<Int>::min() : static_cast<Int>(x);
}

template <typename From>
Bits to_bits(From x) {
  if constexpr (std::is_floating_point_v<From>) {
    if (x >= 0x1p63) return x < 0x1p64 ? static_cast<Bits>(x) : std::numeric_limits<Bits>::max();
  }
  return to_integer(x);
}

template <typename From, typename To>
MapLoop wrapping_loop() {
  return loop<From>([](From x) { return Int{static_cast<To>(to_integer(x))}; });
}

template <typename From>
MapLoop loop_from(DType dtype) {
  switch (dtype) {
    case DType::f64: return loop<From>([](From x) { return static_cast<double>(x); });
    case DType::i64: return wrapping_loop<From, Int>();
    case DType::i32: return wrapping_loop<From, std::int32_t>();
    case DType::i16: return wrapping_loop<From, std::int16_t>();
    case DType::i8: return wrapping_loop<From, std::int8_t>();
    case DType::u64: return loop<From>([](From x) { return to_bits(x); });
    case DType::u32: return wrapping_loop<From, std::uint32_t>();
    case DType::u16: return wrapping_loop<From, std::uint16_t>();
    case DType::u8: return wrapping_loop<From, std::uint8_t>();
    case DType::boolean: return loop<From>([](From x) { return as_number(x != 0); });
    default: return loop<From>([](From x) { return static_cast<float>(x); });
  }
}

/// Comparisons and selections, whose booleans are f32. Null for any other op.
template <typename T>
MapLoop logic_loop(ScalarOp op) {
  switch (op) {
    case ScalarOp::equal: return loop<T, T>([](T a, T b) { return as_number(a == b); });
    case ScalarOp::not_equal: return loop<T, T>([](T a, T b) { return as_number(a != b); });
    case ScalarOp::less: return loop<T, T>([](T a, T b) { return as_number(a < b); });
    case ScalarOp::less_equal: return loop<T, T>([](T a, T b) { return as_number(a <= b); });
    case ScalarOp::select:
      return loop<float, T, T>([](float test, T a, T b) { return test != 0 ? a : b; });
    default: return nullptr;
  }
}

/// The op's own definition, which is in f64.
template <ScalarOp Op>
MapLoop defined_loop() {
  if (ir::traits(Op).arity == 1) {
    return loop<double>([](double x) { return ir::float_arithmetic(Op, x, 0); });
  }
  return loop<double, double>([](double a, double b) { return ir::float_arithmetic(Op, a, b); });
}

template <std::size_t... Ops>
MapLoop defined_loop(ScalarOp op, std::index_sequence<Ops...> /*ops*/) {
  return std::array{defined_loop<static_cast<ScalarOp>(Ops)>()...}.at(static_cast<std::size_t>(op));
}

[[noreturn]] void fail_for(ScalarOp op, std::string_view operands) {
  fail(ErrorKind::internal, "the CPU has no loop for {} on {}", ir::traits(op).name, operands);
}

}  // namespace

MapLoop library_loop(ScalarOp op) {
  switch (op) {
    case ScalarOp::mod: return loop<float, float>([](float a, float b) { return std::fmod(a, b); });
    case ScalarOp::pow: return loop<float, float>([](float a, float b) { return std::pow(a, b); });
    default: fail_for(op, "floats");
  }
}

MapLoop integer_loop(ScalarOp op) {
  if (const MapLoop logic = logic_loop<Int>(op)) return logic;
  switch (op) {
    case ScalarOp::cast: return loop_from<Int>(DType::i64);
    case ScalarOp::neg: return loop<Int>([](Int x) { return negate(x); });
    case ScalarOp::abs: return loop<Int>([](Int x) { return x < 0 ? negate(x) : x; });
    case ScalarOp::add: return loop<Bits, Bits>([](Bits a, Bits b) { return a + b; });
    case ScalarOp::sub: return loop<Bits, Bits>([](Bits a, Bits b) { return a - b; });
    case ScalarOp::mul: return loop<Bits, Bits>([](Bits a, Bits b) { return a * b; });
    case ScalarOp::div: return loop<Int, Int>([](Int a, Int b) { return divide(a, b); });
    case ScalarOp::mod: return loop<Int, Int>([](Int a, Int b) { return modulo(a, b); });
    case ScalarOp::min: return loop<Int, Int>([](Int a, Int b) { return std::min(a, b); });
    case ScalarOp::max: return loop<Int, Int>([](Int a, Int b) { return std::max(a, b); });
    case ScalarOp::bit_and: return loop<Bits, Bits>(std::bit_and());
    case ScalarOp::bit_or: return loop<Bits, Bits>(std::bit_or());
    case ScalarOp::bit_xor: return loop<Bits, Bits>(std::bit_xor());
    case ScalarOp::shift_left:
      return loop<Bits, Bits>([](Bits a, Bits b) { return b < 64 ? a << b : 0; });
    case ScalarOp::shift_right:
      return loop<Int, Bits>([](Int a, Bits b) { return a >> std::min<Bits>(b, 63); });
    default: fail_for(op, "integers");
  }
}

MapLoop u64_loop(ScalarOp op) {
  if (const MapLoop logic = logic_loop<Bits>(op)) return logic;
  switch (op) {
    case ScalarOp::abs: return integer_loop(ScalarOp::cast);
    case ScalarOp::div: return loop<Bits, Bits>([](Bits a, Bits b) { return b == 0 ? 0 : a / b; });
    case ScalarOp::mod: return loop<Bits, Bits>([](Bits a, Bits b) { return b == 0 ? 0 : a % b; });
    case ScalarOp::min: return loop<Bits, Bits>([](Bits a, Bits b) { return std::min(a, b); });
    case ScalarOp::max: return loop<Bits, Bits>([](Bits a, Bits b) { return std::max(a, b); });
    case ScalarOp::shift_right:
      return loop<Bits, Bits>([](Bits a, Bits b) { return b < 64 ? a >> b : 0; });
    default: return integer_loop(op);
  }
}

MapLoop f64_loop(ScalarOp op) {
  if (const MapLoop logic = logic_loop<double>(op)) return logic;
  switch (op) {
    case ScalarOp::cast: return loop_from<double>(DType::f64);
    // A matmul is made of these two.
    case ScalarOp::add: return loop<double, double>(std::plus());
    case ScalarOp::mul: return loop<double, double>(std::multiplies());
    default:
      return defined_loop(op,
                          std::make_index_sequence<static_cast<std::size_t>(ScalarOp::pow) + 1>());
  }
}

MapLoop cast_loop(DType from, DType dtype) {
  if (from == DType::i64) return loop_from<Int>(dtype);
  if (from == DType::u64) return loop_from<Bits>(dtype);
  return from == DType::f64 ? loop_from<double>(dtype) : loop_from<float>(dtype);
}

Int reduce_integers(ir::ReduceOp op, const Int* values, std::int64_t count) {
  if (op == ir::ReduceOp::sum) return std::accumulate(values, values + count, Int{0}, add);
  const std::span all(values, count);
  return op == ir::ReduceOp::min ? std::ranges::min(all) : std::ranges::max(all);
}

Bits reduce_u64(ir::ReduceOp op, const Bits* values, std::int64_t count) {
  if (op == ir::ReduceOp::sum) return std::reduce(values, values + count);
  const std::span all(values, count);
  return op == ir::ReduceOp::min ? std::ranges::min(all) : std::ranges::max(all);
}

double reduce_f64(ir::ReduceOp op, const double* values, std::int64_t count) {
  if (op == ir::ReduceOp::sum) return std::reduce(values, values + count);
  return std::accumulate(values + 1, values + count, values[0], [&](double a, double b) {
    return ir::float_arithmetic(ir::combiner(op), a, b);
  });
}

}  // namespace warploom::cpu
