#include "ir/routine.h"

#include <limits>

#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom::ir {

std::vector<Tensor> Routine::of_empty(Inputs inputs) const {
  fail(ErrorKind::unsupported, "{}: an operand has no elements{}", name(),
       describe_operands(inputs));
}

Tensor as_floats(std::string_view op, const Tensor& x) {
  if (x && !is_float(x.dtype())) reject("{}: needs floats, not {}", op, to_string(x.spec()));
  return x ? widened(x) : x;
}

Tensor as_f32(std::string_view op, const Tensor& x) {
  if (x && x.dtype() == DType::f64) {
    fail(ErrorKind::unsupported, "{}: there is no f64 form; cast its operands to f32", op);
  }
  return as_floats(op, x);
}

Tensor as_indices(std::string_view op, const Tensor& x) {
  if (!x) return x;
  if (!is_integer(x.dtype())) reject("{}: needs integers, not {}", op, to_string(x.spec()));
  if (x.dtype() != DType::i64) return cast(x, DType::i32);
  return cast(maximum(minimum(x, std::numeric_limits<std::int32_t>::max()), -1), DType::i32);
}

void require_optional(const Tensor& x, std::string_view role, const TensorSpec& type) {
  require(!x || can_equal(x.spec(), type), "the {} must be {}", role, to_string(type));
}

std::int64_t bounded_entry(const Numbers& given, std::int64_t row, std::int64_t most,
                           std::int64_t otherwise) {
  if (given.empty()) return otherwise;
  const auto entry = static_cast<std::int64_t>(given[row]);
  if (entry < 0 || entry > most) reject("{} is out of range: it must be from 0 to {}", entry, most);
  return entry;
}

}  // namespace warploom::ir
