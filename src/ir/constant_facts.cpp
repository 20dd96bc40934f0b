#include "ir/constant_facts.h"

#include <cstring>

#include "ir/primitives.h"

namespace warploom::ir {

bool is_small(const Tensor& x) {
  constexpr std::int64_t most_elements = 64;
  return x.node().has_fixed_sizes() && element_count(x.dims()) <= most_elements;
}

bool is_array(const Op& op) {
  return dynamic_cast<const Constant*>(&op) != nullptr ||
         dynamic_cast<const Regrouped*>(&op) != nullptr;
}

bool has_equal_halves(const Array& table) {
  if (is_quantised(table.dtype()) || table.shape().empty() || table.shape().back() % 2 != 0) {
    return false;
  }
  const std::size_t half = TensorType{table.dtype(), {table.shape().back()}}.bytes() / 2;
  for (std::size_t row = 0; row < table.bytes().size(); row += 2 * half) {
    const std::byte* first = table.bytes().data() + row;
    if (std::memcmp(first, first + half, half) != 0) return false;
  }
  return true;
}

std::string facts_about(const Tensor& constant) {
  const Array& value = op_of<Constant>(constant)->value;
  if (is_small(constant))
    return {reinterpret_cast<const char*>(value.bytes().data()), value.bytes().size()};
  const bool is_doubled = has_equal_halves(value);
  value.evict();  // One that is prepared already will not be read again.
  return is_doubled ? "equal halves" : "";
}

}  // namespace warploom::ir
