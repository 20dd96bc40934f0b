#include "ir/subgraphs.h"

#include <ranges>
#include <unordered_set>

#include "ir/polynomial.h"
#include "ir/rules.h"

namespace warploom::ir {

std::string ControlFlow::identity() const {
  return fmt::format("{}", static_cast<const void*>(this));
}

Types ControlFlow::infer(Inputs inputs) const {
  require(inputs[0].dtype() == DType::boolean && can_equal(element_count(inputs[0].dims()), 1),
          "the condition must be one boolean");
  Types types = value_types;
  types.resize(types.size() + open_axes.size(), {DType::i64, {}});
  return types;
}

void for_each_symbol(const Node& node, const std::function<void(const Atom&)>& visit) {
  for (const TensorSpec& type : node.types) {
    for (const Dim& dim : type.shape) for_each_symbol(dim, visit);
  }
  for (const Dim& dim : node.op->sizes()) for_each_symbol(dim, visit);
}

std::vector<Tensor> dependency_order(const std::vector<Tensor>& roots,
                                     const std::function<bool(const Tensor&)>& is_given) {
  struct Visit {
    Tensor value;
    bool is_finished;
  };
  std::vector<Tensor> order;
  std::vector<Visit> stack;
  std::unordered_set<const Node*> seen;
  const auto push_in_order = [&](const std::vector<Tensor>& values) {
    for (const Tensor& x : std::views::reverse(values)) stack.push_back({x, false});
  };
  for (push_in_order(roots); !stack.empty();) {
    const auto [value, is_finished] = stack.back();
    stack.pop_back();
    if (is_finished) {
      order.push_back(value);
    } else if (value && !is_given(value) && seen.insert(&value.node()).second) {
      stack.push_back({value, true});
      for_each_symbol(value.node(),
                      [&](const Atom& size) { stack.push_back({size.source, false}); });
      push_in_order(value.node().inputs);
    }
  }
  return order;
}

}  // namespace warploom::ir
