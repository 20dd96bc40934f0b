#include "import/onnx/node_order.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <string_view>
#include <unordered_map>

#include "base/fail.h"

namespace warploom::onnx {
namespace {

/// Its inputs, and what its branches take from the graph around them.
std::set<std::string_view> names_read_by(const Node& node) {
  std::set<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const auto& [name, attribute] : node.attributes) {
    if (!attribute.body) continue;
    const Body& branch = *attribute.body;
    std::set<std::string_view> inner(branch.outputs.begin(), branch.outputs.end());
    for (const Node& each : branch.nodes) inner.merge(names_read_by(each));
    for (const Node& each : branch.nodes) {
      for (const std::string& made : each.outputs) inner.erase(made);
    }
    for (const auto& [weight, array] : branch.initialisers) inner.erase(weight);
    for (const std::string& given : branch.inputs) inner.erase(given);
    names.merge(inner);
  }
  names.erase("");
  return names;
}

}  // namespace

void sort_nodes(Body& body) {
  std::vector<Node>& nodes = body.nodes;
  std::unordered_map<std::string_view, std::size_t> makers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].outputs) makers.emplace(name, i);
  }
  std::vector<std::vector<std::size_t>> readers(nodes.size());
  std::vector<int> awaited(nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : names_read_by(nodes[i])) {
      const auto maker = makers.find(name);
      if (maker == makers.end()) continue;
      readers[maker->second].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready.push(i);
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    const std::size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(nodes[next]));
    for (const std::size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  if (sorted.size() < nodes.size()) {
    const Node& stuck = nodes[std::ranges::max_element(awaited) - awaited.begin()];
    fail(ErrorKind::bad_data, "its graph has a cycle, at or before the {} '{}'", stuck.op,
         stuck.name);
  }
  nodes = std::move(sorted);
}

}  // namespace warploom::onnx
