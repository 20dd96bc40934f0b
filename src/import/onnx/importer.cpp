#include <algorithm>
#include <unordered_map>

#include "formats/limits.h"
#include "import/examples.h"
#include "import/onnx/operators.h"
#include "ir/rewrite.h"
#include "transforms/patterns.h"

namespace warploom::onnx {
namespace {

using namespace imports;

void check_limits(const Dims& dims) {
  Shape numbers;
  for (const Dim& dim : dims) numbers.push_back(dim.is_number() ? dim : Dim(1));
  formats::check_shape(numbers);
}

/// Translates nodes in order. With no options, every size is a number and no data is read.
class Importer {
 public:
  Importer(const Model& model, const NamedArrays& inputs, const TraceOptions* options)
      : model_(model),
        inputs_(inputs),
        variation_(options != nullptr ? options->variation : Variation()),
        examples_(inputs, options),
        numbers_(small_inputs_, variation_.values),
        sizes_(numbers_, options != nullptr) {}

  Trace run() {
    const ir::ExampleSizes examples(examples_.sizes(), &result_.guards);
    Scope scope;
    for (const ModelPort& port : model_.inputs) scope.values[port.name] = declare(port);
    const Values outputs = translate(model_.body, scope);
    result_.fixed_inputs = numbers_.used_inputs();

    Graph& graph = result_.graph;
    for (const ModelPort& port : model_.inputs) {
      if (!result_.fixed_inputs.contains(port.name)) graph.declare(ports_.at(port.name));
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::string& name = model_.body.outputs[i];
      if (!outputs[i].tensor) refuse("the output '{}', a sequence or an optional,", name);
      graph.output(name, outputs[i].tensor);
    }
    // A rewrite does not reach what sizes are read from, and that would then be computed twice.
    if (is_straight(graph)) {
      // The compiler recovers patterns too, but then `inspect --stage hir` could not show them.
      graph = transforms::recover_patterns(with_inputs_built_in(graph));
    }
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

  Value declare(const ModelPort& port) {
    const Array& array = inputs_.at(port.name);
    Dims& dims = result_.axes[port.name] = array.shape();
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      // Sizes of 0 and 1 mean too much, to broadcasting and to Reshape, to stand for others.
      if (dims[axis] < 2 || !variation_.axes.contains({port.name, axis})) continue;
      const std::string own = fmt::format("{}[{}]", port.name, axis);
      dims[axis] = examples_.named_size(port.axes ? (*port.axes)[axis].name : "", own, dims[axis]);
    }
    if (dims.are_numbers() && array.size() <= max_folded_input) {
      // A copy, as the graph may keep it and the caller may only have lent it.
      (small_inputs_[port.name] = array).mutable_bytes();
    }
    return ports_[port.name] = input(port.name, port.dtype, dims);
  }

  Graph with_inputs_built_in(const Graph& graph) const {
    return ir::rewrite(graph, [&](const Tensor& /*original*/, const Tensor& x) {
      const auto* port = ir::op_of<ir::Input>(x);
      if (port == nullptr || !result_.fixed_inputs.contains(port->label)) return x;
      return constant(result_.fixed_inputs.at(port->label), port->label);
    });
  }

  Values translate(const Body& body, Scope& scope) {
    for (const auto& [name, array] : body.initialisers) scope.values[name] = constant(array, name);
    for (const Node& node : body.nodes) {
      const std::string& name =
          node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
      try {
        const NameScope named(name);
        translate(node, scope);
      } catch (const Error& error) {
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
    Call call{node, model_.opset, {}, numbers_, sizes_, *model_.packed_weights};
    call.translate = [&](const Body& body, const Values& arguments) {
      return translate(body, arguments, scope);
    };
    spend(1);
    for (const std::string& name : node.inputs) {
      const Value& x = call.inputs.emplace_back(name.empty() ? Value() : scope.at(name));
      require(name.empty() || x.tensor || entry.takes_containers, "'{}' is not a tensor", name);
      if (x.sequence) spend(x.sequence->size() / 64);
    }
    const Values results = node.op == "NonZero" ? once_for_each_input(entry, call) : entry.op(call);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (!call.wants_output(i)) continue;
      if (i >= results.size()) refuse("output {}, '{}',", i, node.outputs[i]);
      const Tensor& x = results[i].tensor;
      if (x) check_limits(x.dims());
      scope.values[node.outputs[i]] = x ? sizes_.simplified(x) : results[i];
    }
  }

  /// Exporters repeat the op for each use of a mask, and each would have a size of its own.
  Values once_for_each_input(const Entry& entry, const Call& call) {
    Values& results = selections_[{call[0].node().serial, call[0].result()}];
    if (results.empty()) results = entry.op(call);
    return results;
  }

  Values translate(const Body& body, const Values& arguments, const Scope& outer) {
    require(body.inputs.size() == arguments.size(), "its graph has {} inputs, and is given {}",
            body.inputs.size(), arguments.size());
    spend(1 + (body.initialisers.size() + body.inputs.size() + body.outputs.size()) / 4);
    Scope inner{&outer};
    for (std::size_t i = 0; i < arguments.size(); ++i) inner.values[body.inputs[i]] = arguments[i];
    const auto outer_selections = selections_;
    Values results = translate(body, inner);
    selections_ = outer_selections;
    return results;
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
  const Variation variation_;
  Examples examples_;
  NamedArrays small_inputs_;
  Folder numbers_;
  SizeFolder sizes_;
  std::map<std::string, Tensor> ports_;
  std::map<std::pair<std::uint64_t, int>, Values> selections_;
  std::size_t unrolled_nodes_ = 0;
  Trace result_;
};

}  // namespace

Trace Model::trace(const NamedArrays& given, const TraceOptions* options) const {
  return Importer(*this, given, options).run();
}

}  // namespace warploom::onnx
