#include "formats/onnx/importer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "base/parse.h"
#include "formats/limits.h"
#include "formats/onnx/operators.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "transforms/patterns.h"

namespace warploom::onnx {
namespace {

// A later one may change the meaning of an op and leave its attributes as they are.
constexpr std::int64_t latest_opset = 29;

struct Entry {
  Operator op;
  bool is_elementwise;
  bool takes_containers;  ///< Sequences and optionals.
};

/// Null for an op that is not supported.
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
        all.emplace(op.name, Entry{op, family == elementwise_operators, takes_containers});
      }
    }
    return all;
  }();
  const auto found = entries.find(name);
  return found == entries.end() ? nullptr : &found->second;
}

bool takes_attribute(const Operator& op, std::string_view name) {
  for (std::string_view rest = op.attributes; !rest.empty();) {
    if (take_until(rest, ' ') == name) return true;
  }
  return name == "consumed_inputs";  // A hint on memory, from the first opsets.
}

/// The result has no elements either. Stand-ins for the inputs give its type.
Value map_over_empty(const Operator& op, Call call) {
  Shape shape;
  for (Value& x : call.inputs) {
    const std::optional<Dims> joint = ir::broadcast_shapes(shape, x.shape());
    if (!joint) reject("{} and {} do not broadcast", to_string(shape), to_string(x.shape()));
    shape = joint->numbers();
    x = full({}, 1, x.type.dtype);
  }
  return Value(TensorType{op(call)[0].type.dtype, shape});
}

bool fits(const OnnxPort& port, const Array& array) {
  if (is_float(array.dtype()) != is_float(port.dtype)) return false;
  return !port.axes ||
         std::ranges::equal(*port.axes, array.shape(), [](const OnnxAxis& axis, std::int64_t size) {
           return axis.size.value_or(size) == size;
         });
}

void require_input(const Model& model, const std::string& name) {
  if (model.body.initialisers.contains(name)) {
    fail(ErrorKind::unsupported, "'{}' is a weight of {}, and cannot be given as an input", name,
         model.origin);
  }
  if (std::ranges::count(model.inputs, name, &OnnxPort::name) > 0 || name == random_key_input)
    return;
  std::vector<std::string> names(model.inputs.size());
  std::ranges::transform(model.inputs, names.begin(), &OnnxPort::name);
  reject("{} has no input '{}'; its inputs are: {}", model.origin, name, fmt::join(names, ", "));
}

class Importer {
 public:
  Importer(const Model& model, const NamedArrays& inputs)
      : model_(model), inputs_(inputs), folder_(small_inputs_) {}

  OnnxGraph run() && {
    for (const auto& [name, array] : inputs_) require_input(model_, name);
    Scope scope;
    for (const OnnxPort& port : model_.inputs) scope.values[port.name] = declare(port);
    const Values outputs = translate(model_.body, scope);
    result_.fixed_inputs.insert(folder_.used_inputs().begin(), folder_.used_inputs().end());

    Graph graph;
    for (const Tensor& port : ports_) {
      if (!result_.fixed_inputs.contains(ir::op_of<ir::Input>(port)->label)) graph.declare(port);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::string& name = model_.body.outputs[i];
      if (!outputs[i].is_tensor()) refuse("the output '{}', a sequence or an optional,", name);
      if (outputs[i].is_empty()) {
        result_.empty_outputs.try_emplace(name, outputs[i].type.dtype, outputs[i].shape());
      } else {
        graph.output(name, outputs[i].tensor);
      }
    }
    result_.graph = ir::rewrite(graph, [&](const Tensor& /*original*/, const Tensor& x) {
      const auto* port = ir::op_of<ir::Input>(x);
      if (port == nullptr || !result_.fixed_inputs.contains(port->label)) return x;
      return constant(result_.fixed_inputs.at(port->label), port->label);
    });
    // The compiler would do this too, but then `inspect --stage hir` could not show it.
    result_.graph = transforms::recover_patterns(result_.graph);
    return std::move(result_);
  }

 private:
  struct Scope {
    const Scope* outer = nullptr;
    std::unordered_map<std::string, Value> values;

    const Value& at(const std::string& name) const {
      if (const auto found = values.find(name); found != values.end()) return found->second;
      if (outer != nullptr) return outer->at(name);
      fail(ErrorKind::bad_data, "the model uses '{}' before anything has made it", name);
    }
  };

  Value declare(const OnnxPort& port) {
    const auto given = inputs_.find(port.name);
    if (given == inputs_.end()) {
      reject("{} needs the input '{}', {}", model_.origin, port.name, declared_type(port));
    }
    const Array& array = given->second;
    if (!fits(port, array)) {
      reject("the input '{}' must be {}, and is {}", port.name, declared_type(port),
             to_string(array.type()));
    }
    formats::check_shape(array.shape());
    if (array.size() == 0) {
      return Value(result_.fixed_inputs[port.name] = Array(port.dtype, array.shape()));
    }
    if (array.size() <= max_folded_input) small_inputs_[port.name] = convert(port, array);
    return ports_.emplace_back(input(port.name, port.dtype, array.shape()));
  }

  static Array convert(const OnnxPort& port, const Array& array) {
    try {
      return array.to(port.dtype);
    } catch (const Error& error) {
      reject("the input '{}': {}", port.name, error.what());
    }
  }

  Values translate(const Body& body, Scope& scope) {
    for (const auto& [name, array] : body.initialisers) scope.values[name] = Value(array, name);
    for (const Node& node : body.nodes) {
      try {
        translate(node, scope);
      } catch (const Error& error) {
        const std::string& name =
            node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
        fail(error.kind(), "{} '{}': {}", node.op, name, error.what());
      }
    }
    Values outputs;
    outputs.reserve(body.outputs.size());
    for (const std::string& name : body.outputs) outputs.push_back(scope.at(name));
    return outputs;
  }

  void translate(const Node& node, Scope& scope) {
    const Entry& entry = *find_operator(node.op);
    Call call{node, model_.opset, {}, folder_, *model_.packed_weights};
    call.translate = [&](const Body& body, const Values& arguments) {
      return translate(body, arguments, scope);
    };
    spend(1);
    for (const std::string& name : node.inputs) {
      const Value& x = call.inputs.emplace_back(name.empty() ? Value() : scope.at(name));
      require(name.empty() || x.is_tensor() || entry.takes_containers, "'{}' is not a tensor",
              name);
      if (x.sequence) spend(x.sequence->size() / 64);
    }
    const bool is_void = entry.is_elementwise && std::ranges::any_of(call.inputs, &Value::is_empty);
    const Values results = is_void ? Values{map_over_empty(entry.op, call)} : entry.op(call);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (!call.wants_output(i)) continue;
      if (i >= results.size()) refuse("output {}, '{}',", i, node.outputs[i]);
      formats::check_shape(results[i].shape());
      scope.values[node.outputs[i]] = results[i];
    }
  }

  Values translate(const Body& body, const Values& arguments, const Scope& outer) {
    require(body.inputs.size() == arguments.size(), "its graph has {} inputs, and is given {}",
            body.inputs.size(), arguments.size());
    spend(1 + (body.initialisers.size() + body.inputs.size() + body.outputs.size()) / 4);
    Scope inner{&outer};
    for (std::size_t i = 0; i < arguments.size(); ++i) inner.values[body.inputs[i]] = arguments[i];
    return translate(body, inner);
  }

  /// Loops within loops multiply the nodes of a small file.
  void spend(std::size_t nodes) {
    unrolled_nodes_ += nodes;
    if (unrolled_nodes_ <= formats::max_entries) return;
    fail(ErrorKind::unsupported, "the unrolled model has more than {} nodes, which is the limit",
         formats::max_entries);
  }

  const Model& model_;
  const NamedArrays& inputs_;
  NamedArrays small_inputs_;
  Folder folder_;
  std::size_t unrolled_nodes_ = 0;
  std::vector<Tensor> ports_;
  OnnxGraph result_;
};

}  // namespace

Values translate_as(std::string_view op, const Call& call, Values inputs,
                    const Attributes& attributes) {
  Node node{.op = std::string(op), .outputs = call.node.outputs, .attributes = attributes};
  for (const Value& x : inputs) node.inputs.emplace_back(x.is_tensor() ? "operand" : "");
  return find_operator(op)->op(
      Call{node, call.opset, std::move(inputs), call.folder, call.packed_weights});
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

std::string declared_type(const OnnxPort& port) {
  if (!port.axes) return fmt::format("{}[...]", to_string(port.dtype));
  std::vector<std::string> sizes;
  sizes.reserve(port.axes->size());
  for (const auto& [size, name] : *port.axes) {
    sizes.push_back(size ? std::to_string(*size) : name.empty() ? "?" : name);
  }
  return fmt::format("{}[{}]", to_string(port.dtype), fmt::join(sizes, ", "));
}

std::string list_unsupported(const Model& model) {
  std::set<std::string> ops, attributes;
  for (const Body* body : bodies_of(model)) {
    for (const Node& node : body->nodes) {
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
  add("type", model.unsupported_types);
  if (model.opset > latest_opset) {
    parts.push_back(fmt::format("opset {} (the latest is {})", model.opset, latest_opset));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

OnnxGraph specialise(const Model& model, const NamedArrays& inputs) {
  if (const std::string lacking = list_unsupported(model); !lacking.empty()) {
    fail(ErrorKind::unsupported, "{} needs what is not supported: {}", model.origin, lacking);
  }
  return Importer(model, inputs).run();
}

}  // namespace warploom::onnx
