#include "import/onnx/folding.h"

#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "ir/array_routines.h"
#include "ir/evaluate.h"
#include "ir/polynomial.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/routine.h"
#include "ir/subgraphs.h"
#include "warploom/graph_model.h"
#include "warploom/ops/random.h"

namespace warploom::onnx {
namespace {

// The evaluator is slow, so its work is counted, in elements made.
constexpr std::int64_t max_elements = 1 << 16;
constexpr std::int64_t node_work = 64;

/// What any one value may take. The arithmetic of a shape has a few dozen small nodes.
constexpr std::int64_t free_work = 128 * node_work;

/// What the values of a model may take beyond that, together.
constexpr std::int64_t shared_work = 1 << 23;

/// The inputs that `x` depends on; absent if it also depends on something large. Unless it
/// `may_pin` named sizes to their examples, it may depend on none.
std::optional<std::vector<std::string>> small_sources(const Tensor& x, std::size_t max_nodes,
                                                      bool may_pin = false) {
  std::vector<std::string> sources;
  std::unordered_set<const ir::Node*> seen;
  for (std::vector<Tensor> pending{x}; !pending.empty();) {
    const Tensor value = std::move(pending.back());
    pending.pop_back();
    if (!value || !seen.insert(&value.node()).second) continue;
    const auto* port = ir::op_of<ir::Input>(value);
    const Dim count = element_count(value.dims());
    if (ir::op_of<ir::ControlFlow>(value) != nullptr ||
        !(may_pin ? ir::has_example(count) : value.node().has_fixed_sizes())) {
      return std::nullopt;
    }
    if (ir::example_of(count) > (port != nullptr ? max_folded_input : max_elements) ||
        seen.size() > max_nodes) {
      return std::nullopt;
    }
    if (port != nullptr) sources.push_back(port->label);
    pending.insert(pending.end(), value.node().inputs.begin(), value.node().inputs.end());
  }
  return sources;
}

bool is_quadratic(const Tensor& x) {
  return ir::op_of<ir::Routine>(x) != nullptr && ir::op_of<ir::Scatter>(x) == nullptr &&
         ir::op_of<ir::Argsort>(x) == nullptr && ir::op_of<ir::PrefixScan>(x) == nullptr;
}

/// Small operands and results can hide much work, as in a convolution or a Fourier transform.
double work_of(const Graph& lowered) {
  const auto count = [](const Tensor& x) {
    return x ? static_cast<double>(element_count(x.shape())) : 0;
  };
  double work = 0;
  for (const Tensor& x : ir::topological_order(ir::roots_of(lowered))) {
    work += node_work + count(x);
    const std::vector<Tensor>& inputs = x.node().inputs;
    if (ir::op_of<ir::Dot>(x) != nullptr) work += count(x) * inputs[0].size(2) / 16;
    if (ir::op_of<ir::Concat>(x) != nullptr) work += count(x) * inputs.size() / 16;
    if (is_quadratic(x)) work += count(inputs[0]) * count(inputs[0]) / 4;
  }
  return work;
}

/// The evaluator keeps floats in f64, where floor(10 * 0.7f) is 6. In the model's f32 it is 7.
Array evaluate_lowered(const Graph& lowered, const NamedArrays& inputs) {
  const Graph rounded = ir::rewrite(lowered, [](const Tensor& /*original*/, const Tensor& x) {
    const bool is_exact = !is_float(x.dtype()) || x.node().inputs.empty() || ir::is_cast(x);
    return is_exact ? x : ir::make<ir::Elementwise>({x}, ir::ScalarOp::cast, x.dtype());
  });
  return ir::evaluate(rounded, inputs).at("value");
}

Graph lowered_graph(const Tensor& x) { return ir::lower(Graph().output("value", x)); }

}  // namespace

std::optional<Array> constant_value(const Tensor& x) {
  const auto sources = small_sources(x, free_work / node_work);
  if (!sources || !sources->empty()) return std::nullopt;
  if (const auto* leaf = ir::op_of<ir::Constant>(x)) return leaf->value;
  const Graph graph = lowered_graph(x);
  return work_of(graph) <= free_work ? std::optional(evaluate_lowered(graph, {})) : std::nullopt;
}

std::optional<double> constant_number(const Tensor& x) {
  if (!x || !ir::always_equal(element_count(x.dims()), 1) || !is_float(x.dtype()))
    return std::nullopt;
  const std::optional<Array> value = constant_value(x);
  if (!value) return std::nullopt;
  return value->to(DType::f64).values<double>()[0];
}

std::optional<Array> Folder::value_of(const Tensor& x) {
  const auto sources = small_sources(x, SIZE_MAX, /*may_pin=*/true);
  const auto is_given = [&](const std::string& name) { return inputs_.contains(name); };
  if (!sources || !std::ranges::all_of(*sources, is_given)) return std::nullopt;
  if (const auto* leaf = ir::op_of<ir::Constant>(x)) return leaf->value;
  const Graph graph = lowered_graph(x);
  extra_work_ += std::max(work_of(graph) - free_work, 0.0);
  if (extra_work_ > shared_work) {
    fail(ErrorKind::unsupported,
         "working out the model's shapes takes more than {} steps, which is the limit",
         shared_work);
  }
  for (const std::string& name : *sources) {
    used_.try_emplace(name, inputs_.at(name));
  }
  return evaluate_lowered(graph, used_);
}

std::optional<Array> Folder::steady_value_of(const Tensor& x) {
  const auto sources = small_sources(x, free_work / node_work);
  const auto varies = [&](const std::string& name) { return varying_.contains(name); };
  if (!sources || std::ranges::any_of(*sources, varies) || work_of(lowered_graph(x)) > free_work)
    return std::nullopt;
  return value_of(x);
}

Tensor Folder::next_random_key() {
  if (!random_key_) random_key_ = input(std::string(random_key_input), DType::i64, {});
  return fold_in(random_key_, draws_++);
}

}  // namespace warploom::onnx
