#include "models/registry/graph_inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/fail.h"

namespace warploom::registry {

const Shape& shape_of(const NamedArrays& inputs, std::string_view name,
                      const std::vector<std::string_view>& axes) {
  const auto found = inputs.find(name);
  if (found == inputs.end()) {
    reject("the graph needs '{0}' [{1}]; give it with --input {0}=FILE.npy", name,
           fmt::join(axes, ", "));
  }
  const Shape& shape = found->second.shape();
  if (shape.size() != axes.size() || element_count(shape) == 0) {
    reject("'{}' must be a non-empty [{}], and is {}", name, fmt::join(axes, ", "),
           to_string(shape));
  }
  return shape;
}

const Shape& ids_shape(const NamedArrays& inputs) {
  return shape_of(inputs, "input_ids", {"batch", "tokens"});
}

std::int64_t complete_slots(NamedArrays& inputs, const std::string& name, std::int64_t batch) {
  std::vector<std::int64_t> rows(batch);
  std::iota(rows.begin(), rows.end(), 0);
  inputs.try_emplace(name, Shape{batch}, rows);
  shape_of(inputs, name, {"batch"});
  const Array slots = inputs.at(name).to(DType::i32);
  return std::max<std::int64_t>(0, std::ranges::max(slots.values<std::int32_t>())) + 1;
}

void check_step_inputs(const NamedArrays& inputs) {
  if (const Shape& ids = shape_of(inputs, "input_ids", {"batch", "tokens"}); ids[1] != 1) {
    reject("step takes one token for each row, and 'input_ids' is {}; use prefill", to_string(ids));
  }
  shape_of(inputs, "cache_lengths", {"batch"});
}

}  // namespace warploom::registry
