#include "import/torch/program.h"

namespace warploom::torch {

bool TensorMeta::is_contiguous() const {
  double step = 1;
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    if (sizes[axis].typical > 1 && static_cast<double>(strides[axis].typical) != step) return false;
    step *= static_cast<double>(sizes[axis].typical);
  }
  return true;
}

const TensorMeta* Body::meta_of(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

std::string canonical_target(std::string_view target) {
  for (const std::string_view prefix : {"torch.ops.", "aten."}) {
    if (target.starts_with(prefix)) target.remove_prefix(prefix.size());
  }
  constexpr std::string_view suffix = ".default";
  if (target.ends_with(suffix)) target.remove_suffix(suffix.size());
  return std::string(target);
}

std::vector<const Body*> bodies_of(const Body& body) {
  std::vector<const Body*> bodies{&body};
  for (std::size_t i = 0; i < bodies.size(); ++i) {
    for (const Node& node : bodies[i]->nodes) {
      for (const Argument& argument : node.arguments) {
        if (argument.value.graph) bodies.push_back(argument.value.graph.get());
      }
    }
  }
  return bodies;
}

void for_each_reference(const Value& argument,
                        const std::function<void(const std::string&)>& visit) {
  if (argument.kind == Value::Kind::reference) visit(argument.text);
  for (const Value& item : argument.items) for_each_reference(item, visit);
}

}  // namespace warploom::torch
