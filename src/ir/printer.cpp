#include "ir/printer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "ir/primitives.h"
#include "ir/rewrite.h"

namespace warploom::ir {
namespace {

/// Names values by their node's place in a topological order.
class Numbering {
 public:
  explicit Numbering(const std::vector<Tensor>& order) {
    for (const Tensor& value : order) index_.emplace(&value.node(), index_.size());
  }

  int index(const Tensor& x) const { return index_.at(&x.node()); }

  std::string name(const Tensor& x) const {
    if (!x) return "_";
    if (x.node().types.size() == 1) return fmt::format("%{}", index(x));
    return fmt::format("%{}.{}", index(x), x.result());
  }

  std::string operands(const Node& node) const {
    std::string text;
    for (const Tensor& input : node.inputs) text += (text.empty() ? " " : ", ") + name(input);
    return text;
  }

 private:
  std::unordered_map<const Node*, int> index_;
};

ListingEntry entry_of(const Tensor& value, const Numbering& numbering) {
  const Node& node = value.node();
  std::vector<std::string> types(node.types.size());
  std::ranges::transform(node.types, types.begin(), [](const auto& t) { return to_string(t); });
  const std::string attributes = node.op->attributes();
  ListingEntry entry{.title = fmt::format("%{}: {} = {}{}{}", numbering.index(value),
                                          fmt::join(types, ", "), node.op->name(),
                                          numbering.operands(node),
                                          attributes.empty() ? "" : " {" + attributes + "}")};
  if (node.label) entry.title += "  # " + *node.label;
  for (const Tensor& input : node.inputs) {
    if (input) entry.sources.push_back(numbering.index(input));
  }
  return entry;
}

}  // namespace

Listing listing_of(const Graph& graph) {
  const std::vector<Tensor> order = topological_order(roots_of(graph));
  const Numbering numbering(order);
  Listing listing;
  for (const Tensor& value : order) listing.push_back(entry_of(value, numbering));
  for (const auto& [name, tensor] : graph.outputs()) {
    listing.push_back({.title = fmt::format("output {} = {}", name, numbering.name(tensor)),
                       .sources = {numbering.index(tensor)}});
  }
  for (const Tensor& update : graph.updates()) {
    listing.push_back(
        {.title = "update " + numbering.name(update), .sources = {numbering.index(update)}});
  }
  return listing;
}

std::string summarise(const Tensor& weight) {
  std::vector<std::string_view> labels, work;
  for (const Tensor& value : topological_order({weight})) {
    const Node& node = value.node();
    if (const auto* leaf = node.as<Constant>()) {
      labels.push_back(leaf->label.empty() ? leaf->name() : std::string_view(leaf->label));
    } else if (const auto* made = node.as<Regrouped>()) {
      labels.push_back(made->label);
    } else if (!node.inputs.empty() && node.as<Reshape>() == nullptr &&
               std::ranges::find(work, node.op->name()) == work.end()) {
      work.push_back(node.op->name());
    }
  }
  if (work.empty()) return fmt::format("{}", fmt::join(labels, ", "));
  return fmt::format("{} of {}", fmt::join(work, ", "), fmt::join(labels, ", "));
}

std::string fingerprint(const Tensor& value) {
  const std::vector<Tensor> order = topological_order({value});
  const Numbering numbering(order);
  std::string text;
  for (const Tensor& step : order) {
    const Node& node = step.node();
    text +=
        fmt::format("{}({}){};", node.op->name(), node.op->identity(), numbering.operands(node));
  }
  return text + numbering.name(value);
}

}  // namespace warploom::ir
