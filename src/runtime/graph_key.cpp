#include "runtime/graph_key.h"

#include <unordered_map>

#include "base/digest.h"
#include "ir/constant_facts.h"
#include "ir/polynomial.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/routine.h"
#include "ir/subgraphs.h"

namespace warploom::runtime {
namespace {

using namespace ir;

class KeyWriter {
 public:
  /// With its length, so that no name can pass for what follows it.
  void add(std::string_view field) {
    text_.append(std::to_string(field.size())).append(1, ':').append(field);
  }

  void add_use(const Tensor& x) {
    if (x) text_ += std::to_string(places_.at(&x.node())) + '.' + std::to_string(x.result());
    text_ += ',';
  }

  void add_node(const Tensor& x) {
    const Node& node = x.node();
    add(node.op->name());
    add(node.label ? *node.label : "");
    if (is_array(*node.op) || node.as<Custom>() != nullptr) {
      // Their identities are addresses, of which it only matters which are the same.
      add(std::to_string(
          addresses_.try_emplace(node.op->identity(), places_.size()).first->second));
      add(node.op->attributes());
    } else {
      add(node.op->identity());
    }
    if (node.as<Constant>() != nullptr) add(facts_about(x));
    for (const TensorSpec& type : node.types) {
      add(to_string(type.dtype));
      add(key_of(type.shape));
    }
    for_each_symbol(node, [&](const Atom& size) {
      add(std::to_string(static_cast<std::int64_t>(size.bounds.least)));
      add(std::to_string(static_cast<std::int64_t>(size.bounds.most)));
    });
    for (const Tensor& input : node.inputs) add_use(input);
    places_.emplace(&node, places_.size());
  }

  std::string digest() const { return to_hex(digest_of(std::as_bytes(std::span(text_)))); }

 private:
  std::string text_;
  std::unordered_map<const Node*, std::size_t> places_;
  std::unordered_map<std::string, std::size_t> addresses_;
};

}  // namespace

GraphKey::GraphKey(const Graph& graph) {
  KeyWriter key;
  for (const Tensor& x : topological_order(roots_of(graph))) {
    key.add_node(x);
    ops.push_back(x.node().op);
  }
  for (const Tensor& port : graph.declared()) key.add_use(port);
  for (const auto& [name, x] : graph.outputs()) {
    key.add(name);
    key.add_use(x);
  }
  key.add("");
  for (const Tensor& x : graph.updates()) key.add_use(x);
  digest = key.digest();
}

}  // namespace warploom::runtime
