#include "import/onnx/operators.h"

#include <fmt/ranges.h>

#include <unordered_map>

#include "base/parse.h"

namespace warploom::onnx {
namespace {

// A later one may change the meaning of an op and leave its attributes as they are.
constexpr std::int64_t latest_opset = 29;

bool takes_attribute(const Operator& op, std::string_view name) {
  for (std::string_view rest = op.attributes; !rest.empty();) {
    if (take_until(rest, ' ') == name) return true;
  }
  return name == "consumed_inputs";  // A hint on memory, from the first opsets.
}

}  // namespace

const Entry* find_operator(std::string_view name) {
  static const auto entries = [] {
    std::unordered_map<std::string_view, Entry> all;
    for (const auto family : {elementwise_operators, source_operators,         layout_operators,
                              indexing_operators,    reduction_operators,      norm_operators,
                              matmul_operators,      window_operators,         resize_operators,
                              sampling_operators,    random_operators,         quantised_operators,
                              sequence_operators,    container_operators,      control_operators,
                              training_operators,    feature_operators,        attention_operators,
                              fused_operators,       block_quantised_operators}) {
      const bool takes_containers = family == container_operators || family == control_operators;
      for (const Operator& op : family()) {
        all.emplace(op.name, Entry{op, takes_containers});
      }
    }
    return all;
  }();
  const auto found = entries.find(name);
  return found == entries.end() ? nullptr : &found->second;
}

Values translate_as(std::string_view op, const Call& call, Values inputs,
                    const Attributes& attributes) {
  Node node{.op = std::string(op), .outputs = call.node.outputs, .attributes = attributes};
  for (const Value& x : inputs) node.inputs.emplace_back(x.tensor ? "operand" : "");
  return find_operator(op)->op(Call{node, call.opset, std::move(inputs), call.folder,
                                    call.size_folder, call.packed_weights});
}

std::vector<const Body*> bodies_of(const Model& model) {
  std::vector<const Body*> bodies{&model.body};
  for (std::size_t i = 0; i < bodies.size(); ++i) {
    for (const Node& node : bodies[i]->nodes) {
      for (const auto& [name, attribute] : node.attributes) {
        if (attribute.body) bodies.push_back(attribute.body.get());
      }
    }
  }
  return bodies;
}

std::string Model::lacking() const {
  std::set<std::string> ops, attributes;
  for (const Body* each : bodies_of(*this)) {
    for (const Node& node : each->nodes) {
      const Entry* entry = find_operator(node.op);
      if (entry == nullptr) ops.insert(node.op);
      if (entry == nullptr) continue;
      for (const auto& [name, attribute] : node.attributes) {
        if (!takes_attribute(entry->op, name))
          attributes.insert(fmt::format("{}.{}", node.op, name));
      }
    }
  }
  std::vector<std::string> parts;
  const auto add = [&](std::string_view kind, const std::set<std::string>& names) {
    if (names.empty()) return;
    parts.push_back(
        fmt::format("the {}{} {}", kind, names.size() > 1 ? "s" : "", fmt::join(names, ", ")));
  };
  add("op", ops);
  add("attribute", attributes);
  add("type", unsupported_types);
  if (opset > latest_opset) {
    parts.push_back(fmt::format("opset {} (the latest is {})", opset, latest_opset));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace warploom::onnx
