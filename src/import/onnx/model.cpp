#include "import/onnx/model.h"

#include <algorithm>

#include "base/fail.h"

namespace warploom::onnx {

std::shared_ptr<const imports::ModelFile> Model::with_outputs(
    const std::vector<std::string>& names) const {
  const auto wider = std::make_shared<Model>(*this);
  for (const std::string& name : names) {
    if (std::ranges::count(wider->body.outputs, name) > 0) continue;
    const auto makes_it = [&](const Node& node) {
      return std::ranges::count(node.outputs, name) > 0;
    };
    if (name.empty() || std::ranges::none_of(body.nodes, makes_it)) {
      fail(ErrorKind::not_found, "no node of {} has the output '{}'", origin, name);
    }
    wider->body.outputs.push_back(name);
    wider->outputs.push_back({name});
  }
  return wider;
}

imports::Inventory Model::inventory() const {
  imports::Inventory all{fmt::format("ONNX opset {}", opset)};
  const auto weigh = [&](const Array& array) {
    all.parameters += static_cast<double>(array.size());
    all.bytes += static_cast<double>(array.bytes().size());
  };
  for (const Body* each : bodies_of(*this)) {
    for (const auto& [name, array] : each->initialisers) weigh(array);
    for (const Node& node : each->nodes) {
      ++all.ops[node.op];
      for (const auto& [name, given] : node.attributes) weigh(given.array.value_or(Array()));
    }
  }
  return all;
}

}  // namespace warploom::onnx
