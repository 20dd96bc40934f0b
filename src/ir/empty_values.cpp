#include "ir/empty_values.h"

#include <algorithm>

#include "ir/composites.h"
#include "ir/primitives.h"
#include "ir/routine.h"
#include "ir/rules.h"

namespace warploom::ir {
namespace {

Tensor filled_like(const Tensor& x, Number value) {
  return make<Literal>({}, TensorSpec{is_quantised(x.dtype()) ? DType::f32 : x.dtype(), x.dims()},
                       value);
}

Number neutral_element(ReduceOp op, DType dtype) {
  if (op == ReduceOp::sum) return 0;
  return op == ReduceOp::max ? range_of(dtype).first : range_of(dtype).second;
}

}  // namespace

Tensor without_empty_values(const Tensor& x) {
  const Node& node = x.node();
  const auto lacks_elements = [](const Tensor& y) { return y && is_empty(y); };
  if (node.as<Input>() != nullptr || node.as<Literal>() != nullptr) return {};
  if (is_empty(x) && !is_state_version(x)) return filled_like(x, 0);
  if (std::ranges::none_of(node.inputs, lacks_elements)) return {};

  if (const auto* op = node.as<Concat>()) {
    std::vector<Tensor> parts = node.inputs;
    std::erase_if(parts, lacks_elements);
    return concat(parts, op->axis);
  }
  if (const auto* op = node.as<Reduce>()) return filled_like(x, neutral_element(op->op, x.dtype()));
  if (node.as<Dot>() != nullptr || node.as<Attention>() != nullptr) return filled_like(x, 0);
  if (node.as<CacheWrite>() != nullptr) return input_of(x);
  if (node.as<Take>() != nullptr) {
    reject("no index is in range for an axis with no elements{}", describe_operands(node.inputs));
  }
  if (const auto* op = node.as<Routine>()) return op->of_empty(node.inputs)[x.result()];
  return {};  // A composite, whose definition is made of the above.
}

}  // namespace warploom::ir
