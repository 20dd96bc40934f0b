#include "import/model_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "formats/limits.h"
#include "import/examples.h"
#include "ir/rewrite.h"
#include "ir/subgraphs.h"
#include "transforms/patterns.h"

namespace warploom::imports {
namespace {

bool fits(const ModelPort& port, const Array& array) {
  if (is_float(array.dtype()) != is_float(port.dtype)) return false;
  return !port.axes || std::ranges::equal(*port.axes, array.shape(),
                                          [](const ModelAxis& axis, std::int64_t size) {
                                            return axis.size.value_or(size) == size;
                                          });
}

void require_input(const ModelFile& file, const std::string& name) {
  if (file.buffers.contains(name)) return;
  if (std::ranges::count(file.inputs, name, &ModelPort::name) > 0 || name == random_key_input)
    return;
  if (file.has_weight(name)) {
    fail(ErrorKind::unsupported, "'{}' is a weight of {}, and cannot be given as an input", name,
         file.origin);
  }
  std::vector<std::string> names(file.inputs.size());
  std::ranges::transform(file.inputs, names.begin(), &ModelPort::name);
  reject("{} has no input '{}'; its inputs are: {}", file.origin, name, fmt::join(names, ", "));
}

}  // namespace

bool names_graph_file(std::string_view model) {
  return std::ranges::any_of(std::array{".onnx", ".pt2"}, [&](const std::string& extension) {
    return model.ends_with(extension) || model.find(extension + "@") != model.npos;
  });
}

std::string declared_type(const ModelPort& port) {
  if (!port.axes) return fmt::format("{}[...]", to_string(port.dtype));
  std::vector<std::string> sizes;
  sizes.reserve(port.axes->size());
  for (const auto& [size, name] : *port.axes) {
    sizes.push_back(size ? std::to_string(*size) : name.empty() ? "?" : name);
  }
  return fmt::format("{}[{}]", to_string(port.dtype), fmt::join(sizes, ", "));
}

void require_supported(const ModelFile& file) {
  if (const std::string lacking = file.lacking(); !lacking.empty()) {
    fail(ErrorKind::unsupported, "{} needs what is not supported: {}", file.origin, lacking);
  }
}

NamedArrays checked_inputs(const ModelFile& file, const NamedArrays& inputs) {
  for (const auto& [name, array] : inputs) require_input(file, name);
  NamedArrays converted = inputs;
  for (const ModelPort& port : file.inputs) {
    const auto given = converted.find(port.name);
    if (given == converted.end()) {
      reject("{} needs the input '{}', {}", file.origin, port.name, declared_type(port));
    }
    Array& array = given->second;
    if (!fits(port, array)) {
      reject("the input '{}' must be {}, and is {}", port.name, declared_type(port),
             to_string(array.type()));
    }
    formats::check_shape(array.shape());
    try {
      array = array.to(port.dtype);
    } catch (const Error& error) {
      reject("the input '{}': {}", port.name, error.what());
    }
  }
  for (const auto& [name, initial] : file.buffers) {
    Array& array = converted.try_emplace(name, initial).first->second;
    if (array.shape() != initial.shape()) {
      reject("the buffer '{}' must be {}, and is {}", name, to_string(initial.type()),
             to_string(array.type()));
    }
    array = array.to(initial.dtype());
  }
  file.check_sizes(converted);
  return converted;
}

bool is_straight(const Graph& graph) {
  bool reads_back = false;
  for (const Tensor& x : ir::topological_order(ir::roots_of(graph))) {
    reads_back = reads_back || ir::op_of<ir::ControlFlow>(x) != nullptr;
    ir::for_each_symbol(x.node(),
                        [&](const ir::Atom& size) { reads_back = reads_back || size.source; });
  }
  return !reads_back;
}

Graph graph_at(const ModelFile& file, const NamedArrays& inputs, const TraceOptions& options) {
  const Trace trace = file.trace(inputs, &options);
  Graph graph;
  for (const Tensor& x : trace.graph.declared()) graph.declare(x);
  for (const auto& [name, x] : trace.graph.outputs()) {
    if (!trace.assertions.contains(name)) graph.output(name, x);
  }
  for (const Tensor& x : ir::topological_order(ir::roots_of(graph))) {
    if (ir::op_of<ir::ControlFlow>(x) != nullptr) return graph;
  }
  Examples examples(inputs, &options);
  const ir::ExampleSizes sizes(examples.sizes(), nullptr);
  // The compiler recovers patterns too, but then `inspect --stage hir` could not show them.
  return transforms::recover_patterns(is_straight(graph) ? graph
                                                         : ir::with_sizes(graph, examples.sizes()));
}

}  // namespace warploom::imports
