#include "import/onnx/narrow_types.h"

#include <algorithm>
#include <array>

namespace warploom::onnx {
namespace {

constexpr std::array ops_that_keep_the_type{"Identity",  "Reshape",   "Flatten", "Squeeze",
                                            "Unsqueeze", "Transpose", "Pad"};
constexpr std::array ops_that_need_only_the_values{"DequantizeLinear", "Shape", "Size"};

class Follower {
 public:
  Follower(NarrowTypes types, std::set<std::string>& unsupported)
      : types_(std::move(types)), unsupported_(unsupported) {}

  void follow(Body& body) {
    for (Node& node : body.nodes) {
      for (auto& [name, attribute] : node.attributes) {
        if (!attribute.body) continue;
        auto inner = std::make_shared<Body>(*attribute.body);
        follow(*inner);
        refuse_any(inner->outputs, node);
        attribute.body = std::move(inner);
      }
      const std::int64_t type = result_type(node);
      if (narrow_bits(type) != 0 && !node.outputs.empty()) types_[node.outputs[0]] = type;
    }
  }

 private:
  /// 0 unless the input is narrow.
  std::int64_t input_type(const Node& node, std::size_t index) const {
    const auto found = index < node.inputs.size() ? types_.find(node.inputs[index]) : types_.end();
    return found == types_.end() ? 0 : found->second;
  }

  static std::int64_t named_type(const Node& node, std::string_view name) {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end()) return 0;
    return found->second.integers.empty() ? found->second.array_type : found->second.integers[0];
  }

  std::int64_t result_type(Node& node) {
    const auto copy_type = [&](std::size_t input, const std::string& attribute) {
      if (const std::int64_t type = input_type(node, input)) node.attributes[attribute] = {{type}};
      return named_type(node, attribute);
    };
    if (node.op == "CastLike" && copy_type(1, "to") != 0) {
      node.op = "Cast";
      node.inputs.resize(1);
    }
    if (node.op == "Cast" || node.op == "CastLike") return named_type(node, "to");
    if (node.op == "Constant" || node.op == "ConstantOfShape") return named_type(node, "value");
    if (node.op == "QuantizeLinear") return copy_type(2, "output_dtype");
    if (std::ranges::count(ops_that_keep_the_type, node.op) > 0) return input_type(node, 0);
    if (node.op == "com.microsoft.GatherBlockQuantized") {
      copy_type(0, "data_type");
    } else if (std::ranges::count(ops_that_need_only_the_values, node.op) == 0) {
      refuse_any(node.inputs, node);
    }
    return 0;
  }

  void refuse_any(const std::vector<std::string>& names, const Node& node) {
    for (const std::string& name : names) {
      const auto found = types_.find(name);
      if (found == types_.end()) continue;
      unsupported_.insert(element_type_name(found->second) + " in " + node.op);
    }
  }

  NarrowTypes types_;
  std::set<std::string>& unsupported_;
};

}  // namespace

void follow_narrow_types(Model& model, NarrowTypes types) {
  Follower(std::move(types), model.unsupported_types).follow(model.body);
}

}  // namespace warploom::onnx
