#include "import/torch/arithmetic.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/fail.h"
#include "base/parse.h"
#include "ir/guards.h"
#include "ir/polynomial.h"
#include "warploom/ops/math.h"

namespace warploom::torch {
namespace {

// clang-format off
enum class Step {
  add, multiply, min, max, both, either,  // Of any number of operands.
  subtract, divide, floor_divide, remainder, power, shift_left, shift_right,
  equal, not_equal, less, less_equal, greater, greater_equal,
  same, negate, abs, invert, to_float, sqrt, trunc, floor, ceil, round,
  select,
};
// clang-format on

struct Spelling {
  Step step;
  std::string_view targets, others;
};

constexpr auto spellings = std::to_array<Spelling>({
    {Step::add, "_operator.add torch.sym_sum", "+ Add"},
    {Step::multiply, "_operator.mul", "* Mul"},
    {Step::min, "torch.sym_min", "min Min"},
    {Step::max, "torch.sym_max", "max Max"},
    {Step::both, "_operator.and_", "and And"},
    {Step::either, "_operator.or_", "or Or"},
    {Step::subtract, "_operator.sub", "-"},
    {Step::divide, "_operator.truediv", "/ IntTrueDiv FloatTrueDiv Rational"},
    {Step::floor_divide, "_operator.floordiv", "// FloorDiv CleanDiv"},
    {Step::remainder, "_operator.mod", "% Mod PythonMod"},
    {Step::power, "_operator.pow", "** Pow FloatPow PowByNatural math.pow"},
    {Step::shift_left, "_operator.lshift", "LShift"},
    {Step::shift_right, "_operator.rshift", "RShift"},
    {Step::equal, "_operator.eq", "== Eq Equality"},
    {Step::not_equal, "_operator.ne", "!= Ne Unequality"},
    {Step::less, "_operator.lt", "< StrictLessThan"},
    {Step::less_equal, "_operator.le", "<= LessThan"},
    {Step::greater, "_operator.gt", "> StrictGreaterThan"},
    {Step::greater_equal, "_operator.ge", ">= GreaterThan"},
    {Step::same, "_operator.pos", "Integer Identity"},
    {Step::negate, "_operator.neg", "negate"},
    {Step::abs, "_operator.abs", "abs Abs"},
    {Step::invert, "torch.sym_not", "not Not"},
    {Step::to_float, "torch.sym_float", "float Float ToFloat"},
    {Step::sqrt, "torch._sym_sqrt torch.sym_sqrt", "math.sqrt OpaqueUnaryFn_sqrt"},
    {Step::trunc, "math.trunc torch.sym_int", "int TruncToInt"},
    {Step::floor, "math.floor", "floor FloorToInt"},
    {Step::ceil, "math.ceil", "ceiling CeilToInt"},
    {Step::round, "builtins.round", "round RoundToInt"},
    {Step::select, "torch.sym_ite", "if Where"},
});

bool lists(std::string_view names, std::string_view name) {
  while (!names.empty()) {
    if (take_until(names, ' ') == name) return true;
  }
  return false;
}

/// 1 if a <= b, and else 0.
Dim at_most(const Dim& a, const Dim& b) {
  if (ir::has_example(a) && ir::has_example(b)) return a <= b ? 1 : 0;
  if (ir::bounds_of(a).most <= ir::bounds_of(b).least) return 1;
  return ir::can_fit(a, b) ? min(max(b - a + 1, 0), 1) : Dim(0);
}

Dim are_equal(const Dim& a, const Dim& b) {
  if (ir::has_example(a) && ir::has_example(b)) return a == b ? 1 : 0;
  return at_most(a, b) * at_most(b, a);
}

/// None for a step whose result is a float.
Value on_integers(Step step, const Dim& a, const Dim& b) {
  const auto power = [](const Dim& base, std::int64_t exponent) {
    const std::int64_t most = base.is_number() ? 63 : 8;
    if (exponent < 0 || exponent > most) reject("the exponent {} is out of range", exponent);
    Dim result = 1;
    while (exponent-- > 0) result *= base;
    return result;
  };
  switch (step) {
    case Step::add: return Value::of_integer(a + b);
    case Step::multiply: return Value::of_integer(a * b);
    case Step::min: return Value::of_integer(min(a, b));
    case Step::max: return Value::of_integer(max(a, b));
    case Step::subtract: return Value::of_integer(a - b);
    case Step::floor_divide: return Value::of_integer(a / b);
    case Step::remainder: return Value::of_integer(a % b);
    case Step::power: return b.is_number() && b >= 0 ? Value::of_integer(power(a, b)) : Value();
    case Step::shift_left: return Value::of_integer(a * power(2, b));
    case Step::shift_right: return Value::of_integer(a / power(2, b));
    case Step::negate: return Value::of_integer(-a);
    case Step::abs: return Value::of_integer(max(a, -a));
    case Step::both: return Value::of_boolean(a * b);
    case Step::either: return Value::of_boolean(max(a, b));
    case Step::invert: return Value::of_boolean(1 - a);
    case Step::equal: return Value::of_boolean(are_equal(a, b));
    case Step::not_equal: return Value::of_boolean(1 - are_equal(a, b));
    case Step::less: return Value::of_boolean(1 - at_most(b, a));
    case Step::less_equal: return Value::of_boolean(at_most(a, b));
    case Step::greater: return Value::of_boolean(1 - at_most(a, b));
    case Step::greater_equal: return Value::of_boolean(at_most(b, a));
    default: return step >= Step::trunc ? Value::of_integer(a) : Value();
  }
}

Value on_doubles(Step step, double a, double b) {
  const auto whole = [](double x) {
    if (!(std::abs(x) < 0x1p63)) reject("{} is no integer", x);
    return Value::of_integer(static_cast<std::int64_t>(x));
  };
  const auto truth = [](bool holds) { return Value::of_boolean(holds ? 1 : 0); };
  switch (step) {
    case Step::add: return Value::of_real(a + b);
    case Step::multiply: return Value::of_real(a * b);
    case Step::min: return Value::of_real(std::min(a, b));
    case Step::max: return Value::of_real(std::max(a, b));
    case Step::subtract: return Value::of_real(a - b);
    case Step::divide: return Value::of_real(a / b);
    case Step::floor_divide: return Value::of_real(std::floor(a / b));
    case Step::remainder: return Value::of_real(a - b * std::floor(a / b));
    case Step::power: return Value::of_real(std::pow(a, b));
    case Step::negate: return Value::of_real(-a);
    case Step::abs: return Value::of_real(std::abs(a));
    case Step::to_float: return Value::of_real(a);
    case Step::sqrt: return Value::of_real(std::sqrt(a));
    case Step::equal: return truth(a == b);
    case Step::not_equal: return truth(a != b);
    case Step::less: return truth(a < b);
    case Step::less_equal: return truth(a <= b);
    case Step::greater: return truth(a > b);
    case Step::greater_equal: return truth(a >= b);
    case Step::trunc: return whole(a);
    case Step::floor: return whole(std::floor(a));
    case Step::ceil: return whole(std::ceil(a));
    case Step::round: return whole(std::nearbyint(a));
    default: reject("needs integers");
  }
}

Tensor on_tensors(Step step, const Tensor& a, const Tensor& b) {
  switch (step) {
    case Step::add: return a + b;
    case Step::multiply: return a * b;
    case Step::min: return minimum(a, b);
    case Step::max: return maximum(a, b);
    case Step::subtract: return a - b;
    case Step::divide: return a / b;
    case Step::floor_divide: return floor_divide(a, b);
    case Step::remainder: return remainder(a, b);
    case Step::power: return pow(a, b);
    case Step::negate: return -a;
    case Step::abs: return abs(a);
    case Step::to_float: return a;
    case Step::sqrt: return sqrt(a);
    case Step::equal: return equal(a, b);
    case Step::not_equal: return not_equal(a, b);
    case Step::less: return a < b;
    case Step::less_equal: return a <= b;
    case Step::greater: return a > b;
    case Step::greater_equal: return a >= b;
    case Step::trunc: return cast(a, DType::i64);
    case Step::floor: return cast(floor(a), DType::i64);
    case Step::ceil: return cast(ceil(a), DType::i64);
    case Step::round: return cast(round(a), DType::i64);
    default: reject("needs integers");
  }
}

std::optional<Fraction> ratio_of(const Value& x) {
  if (x.is_whole()) return Fraction{x.integer};
  if (x.late) return x.late->ratio;
  constexpr std::int64_t unit = 1024;
  if (!(std::abs(x.real) < 0x1p30) || std::fmod(x.real * unit, 1) != 0) return std::nullopt;
  const auto top = static_cast<std::int64_t>(x.real * unit);
  return Fraction{top / std::gcd(top, unit), unit / std::gcd(top, unit)};
}

/// The result as a ratio. Its operands must be ones that a double holds without rounding.
std::optional<Fraction> on_ratios(Step step, const std::optional<Fraction>& a,
                                  const std::optional<Fraction>& b) {
  const auto is_exact = [](const Fraction& x) {
    return x.bottom.is_number() && std::has_single_bit(static_cast<std::uint64_t>(x.bottom));
  };
  if (!a || !b || !is_exact(*a) || !is_exact(*b)) return std::nullopt;
  const Dim left = a->top * b->bottom, right = b->top * a->bottom, bottom = a->bottom * b->bottom;
  switch (step) {
    case Step::add: return Fraction{left + right, bottom};
    case Step::subtract: return Fraction{left - right, bottom};
    case Step::multiply: return Fraction{a->top * b->top, bottom};
    case Step::min: return Fraction{min(left, right), bottom};
    case Step::max: return Fraction{max(left, right), bottom};
    case Step::divide:
      return ir::bounds_of(right).least >= 0 ? std::optional(Fraction{left, right}) : std::nullopt;
    case Step::negate: return Fraction{-a->top, a->bottom};
    case Step::to_float: return a;
    default: return std::nullopt;
  }
}

Value apply(Step step, const Value& a, const Value& b, bool may_read_back) {
  if (step == Step::same) return a;
  if (a.is_whole() && b.is_whole()) {
    if (Value whole = on_integers(step, a.integer, b.integer); !whole.is_none()) return whole;
  }
  if (const auto x = a.known(), y = b.known(); x && y) return on_doubles(step, *x, *y);
  const std::optional<Fraction> ratio = ratio_of(a);
  if (ratio && step >= Step::trunc && step <= Step::ceil) {
    const auto& [top, bottom] = *ratio;
    if (step == Step::floor) return Value::of_integer(top / bottom);
    if (step == Step::ceil) return Value::of_integer((top + bottom - 1) / bottom);
    return Value::of_integer(max(top, 0) / bottom - max(-top, 0) / bottom);
  }
  const Tensor wide = on_tensors(step, a.as(DType::f64), b.as(DType::f64));
  if (!is_float(wide.dtype())) return may_read_back ? number_in(wide) : Value();
  return Value::of_real({wide, on_tensors(step, a.as(DType::f32), b.as(DType::f32)),
                         on_ratios(step, ratio, ratio_of(b))});
}

Value select(const Value& condition, const Value& a, const Value& b) {
  if (const std::optional<double> holds = condition.known()) return *holds != 0 ? a : b;
  if (a.is_whole() && b.is_whole()) {
    Value chosen = a;
    chosen.integer = b.integer + condition.integer * (a.integer - b.integer);
    return chosen;
  }
  const auto in = [&](DType dtype) {
    return where(condition.as(DType::boolean), a.as(dtype), b.as(dtype));
  };
  return Value::of_real({in(DType::f64), in(DType::f32)});
}

}  // namespace

std::vector<std::string_view> arithmetic_targets() {
  std::vector<std::string_view> targets;
  for (const Spelling& spelling : spellings) {
    for (std::string_view rest = spelling.targets; !rest.empty();)
      targets.push_back(take_until(rest, ' '));
  }
  return targets;
}

Value calculate(std::string_view operation, const Values& operands, bool may_read_back) {
  const auto* found = std::ranges::find_if(spellings, [&](const Spelling& spelling) {
    return lists(spelling.targets, operation) || lists(spelling.others, operation);
  });
  if (found == spellings.end()) return {};
  const Step step = found->step;
  const std::size_t count = step == Step::select ? 3 : step >= Step::same ? 1 : 2;
  const bool fits = step <= Step::either ? !operands.empty() : operands.size() == count;
  if (!fits || !std::ranges::all_of(operands, &Value::is_number)) {
    reject("{} needs {} numbers", operation, count);
  }
  if (step == Step::select) return select(operands[0], operands[1], operands[2]);
  if (count == 1) return apply(step, operands[0], operands[0], may_read_back);
  Value result = operands[0];
  for (std::size_t i = 1; i < operands.size() && !result.is_none(); ++i) {
    result = apply(step, result, operands[i], may_read_back);
  }
  return result;
}

Value number_in(const Tensor& x, bool may_be_negative) {
  const Tensor element = reshape(x, {});
  if (is_float(x.dtype()))
    return Value::of_real({cast(element, DType::f64), cast(element, DType::f32)});
  const Tensor whole = cast(element, DType::i64);
  if (x.dtype() == DType::boolean) return Value::of_boolean(ir::data_symbol(whole, {0, 1}));
  return Value::of_integer(
      ir::data_symbol(whole, {may_be_negative ? -ir::largest_size : 0, ir::largest_size}));
}

}  // namespace warploom::torch
