#include "ir/node.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/fail.h"
#include "ir/rules.h"

namespace warploom::ir {
namespace {

thread_local std::shared_ptr<const std::string> current_label;

}  // namespace

std::shared_ptr<const std::string> exchange_label(std::shared_ptr<const std::string> label) {
  return std::exchange(current_label, std::move(label));
}

Node::Node(std::shared_ptr<const Op> node_op, std::vector<Tensor> node_inputs)
    : op(std::move(node_op)), inputs(std::move(node_inputs)), label(current_label) {
  try {
    types = op->infer(inputs);
    for (const TensorSpec& type : types) require_valid(type.shape);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}{}", op->name(), error.what(), describe_operands(inputs));
  }
}

// Frees a chain of nodes in a loop: recursion would overflow the stack on deep graphs.
Node::~Node() {
  std::vector<Tensor> pending = std::move(inputs);
  while (!pending.empty()) {
    const std::shared_ptr<const Node> node = std::move(pending.back().node_);
    pending.pop_back();
    if (node.use_count() == 1)
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
}

bool Node::has_fixed_sizes() const {
  return std::ranges::all_of(types, &Dims::are_numbers, &TensorSpec::shape) &&
         op->sizes().are_numbers();
}

std::uint64_t Node::next_serial() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

std::vector<Tensor> make_results(std::shared_ptr<const Op> op, std::vector<Tensor> inputs) {
  const auto node = std::make_shared<const Node>(std::move(op), std::move(inputs));
  std::vector<Tensor> results;
  results.reserve(node->types.size());
  for (std::size_t i = 0; i < node->types.size(); ++i) results.emplace_back(node, i);
  return results;
}

Tensor with_inputs(const Tensor& x, std::vector<Tensor> inputs) {
  if (std::ranges::equal(inputs, x.node().inputs, same)) return x;
  return make_results(x.node().op, std::move(inputs))[x.result()];
}

bool is_empty(const Tensor& x) {
  return std::ranges::any_of(x.dims(), [](const Dim& dim) { return dim == 0; });
}

bool same(const Tensor& a, const Tensor& b) {
  if (!a || !b) return !a && !b;
  return &a.node() == &b.node() && a.result() == b.result();
}

}  // namespace warploom::ir
