#include "import/torch/value.h"

#include <array>
#include <cmath>

#include "base/fail.h"
#include "ir/polynomial.h"
#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom::torch {
namespace {

Tensor integer_as(const Dim& number, DType dtype) {
  // The value that a size is read from serves as well, and needs no reading.
  if (const ir::Atom* size = ir::as_symbol(number); size != nullptr && size->source) {
    return cast(reshape(size->source, {}), dtype);
  }
  if (!number.is_number()) return scalar(number, dtype);
  const std::int64_t whole = number;
  const auto near = static_cast<double>(whole);
  const bool is_literal =
      is_float(dtype) || (std::abs(near) < 0x1p53 && ir::holds_exactly(dtype, near));
  return is_literal ? full({}, near, dtype) : scalar(whole, dtype);
}

int kind_of(DType dtype) { return is_float(dtype) ? 2 : dtype == DType::boolean ? 0 : 1; }

DType promoted(DType a, DType b) {
  const bool mixes_bytes =
      a != b && size_of(a) == 1 && size_of(b) == 1 && is_integer(a) && is_integer(b);
  return mixes_bytes ? DType::i16 : ir::promote(a, b);
}

}  // namespace

Value Value::of_integer(Dim number) {
  Value value;
  value.kind = Kind::integer;
  value.integer = std::move(number);
  return value;
}

Value Value::of_boolean(Dim truth) {
  Value value = of_integer(std::move(truth));
  value.kind = Kind::boolean;
  return value;
}

Value Value::of_real(double number) {
  Value value;
  value.kind = Kind::real;
  value.real = number;
  return value;
}

Value Value::of_real(LateReal number) {
  Value value = of_real(0);
  value.late = std::make_shared<const LateReal>(std::move(number));
  return value;
}

std::optional<double> Value::known() const {
  if (kind == Kind::real && !late) return real;
  if (is_whole() && integer.is_number()) return static_cast<double>(integer);
  return std::nullopt;
}

Tensor Value::as(DType dtype) const {
  if (kind == Kind::tensor) return cast(tensor, dtype);
  if (is_whole()) return integer_as(integer, dtype);
  if (kind != Kind::real) reject("needs a tensor or a number");
  if (late) return cast(dtype == DType::f64 ? late->wide : late->narrow, dtype);
  if (is_float(dtype)) return full({}, real, dtype);
  if (dtype == DType::boolean) return full({}, real != 0 ? 1 : 0, dtype);
  if (!(std::abs(real) < 0x1p63)) reject("{} does not fit {}", real, to_string(dtype));
  return integer_as(static_cast<std::int64_t>(real), dtype);
}

DType Value::dtype() const {
  if (kind == Kind::tensor) return tensor.dtype();
  if (!is_number()) reject("needs a tensor or a number");
  return kind == Kind::real ? DType::f64 : kind == Kind::boolean ? DType::boolean : DType::i64;
}

DType common_type(const Values& operands) {
  std::array<std::optional<DType>, 3> by_priority;
  for (const Value& x : operands) {
    std::optional<DType>& type = by_priority[x.is_number()                      ? 2
                                             : x.tensor && x.tensor.rank() == 0 ? 1
                                                                                : 0];
    const DType own = x.kind == Value::Kind::real ? DType::f32 : x.dtype();
    type = promoted(type.value_or(own), own);
  }
  std::optional<DType> common;
  for (const std::optional<DType>& type : by_priority) {
    if (type && (!common || kind_of(*type) > kind_of(*common))) common = type;
  }
  return common.value_or(DType::f32);
}

DType working_type(DType result) {
  if (is_float(result)) return ir::working_type(result);
  return result == DType::boolean ? DType::i32 : result;
}

}  // namespace warploom::torch
