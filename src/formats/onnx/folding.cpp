#include "formats/onnx/folding.h"

#include <unordered_set>

#include "ir/evaluate.h"
#include "ir/primitives.h"

namespace warploom::onnx {
namespace {

// The evaluator is slow.
constexpr std::int64_t max_elements = 1 << 16;

/// The inputs that `x` depends on; absent if it also depends on something large.
std::optional<std::vector<std::string>> small_sources(const Tensor& x) {
  std::vector<std::string> sources;
  std::unordered_set<const ir::Node*> seen;
  for (std::vector<Tensor> pending{x}; !pending.empty();) {
    const Tensor value = std::move(pending.back());
    pending.pop_back();
    if (!value || !seen.insert(&value.node()).second) continue;
    const auto* port = ir::op_of<ir::Input>(value);
    if (element_count(value.shape()) > (port != nullptr ? max_folded_input : max_elements)) {
      return std::nullopt;
    }
    if (port != nullptr) sources.push_back(port->label);
    pending.insert(pending.end(), value.node().inputs.begin(), value.node().inputs.end());
  }
  return sources;
}

Array evaluate(const Tensor& x, const NamedArrays& inputs) {
  if (const auto* leaf = ir::op_of<ir::Constant>(x)) return leaf->value;
  return ir::evaluate(Graph().output("value", x), inputs).at("value");
}

}  // namespace

std::optional<Array> constant_value(const Tensor& x) {
  const auto sources = small_sources(x);
  if (!sources || !sources->empty()) return std::nullopt;
  return evaluate(x, {});
}

std::optional<double> constant_number(const Tensor& x) {
  if (!x || element_count(x.shape()) != 1 || !is_float(x.dtype())) return std::nullopt;
  const std::optional<Array> value = constant_value(x);
  if (!value) return std::nullopt;
  return value->to(DType::f32).values<float>()[0];
}

std::optional<Array> Folder::value_of(const Tensor& x) {
  const auto sources = small_sources(x);
  if (!sources) return std::nullopt;
  for (const std::string& name : *sources) {
    used_.try_emplace(name, inputs_.at(name));
  }
  return evaluate(x, used_);
}

}  // namespace warploom::onnx
