// Graphs at any size, and those of other frameworks.

#include "warploom/function.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "warploom/control_flow.h"
#include "warploom/debug.h"
#include "warploom/graph_model.h"
#include "warploom/torch_graph.h"

namespace warploom::python {
namespace {

using PortRow = std::tuple<std::string, std::string_view, std::string_view, std::optional<Dims>>;
using Arguments = std::map<std::string, HostArray>;

std::string_view name_of(PortKind kind) {
  return kind == PortKind::input ? "input" : kind == PortKind::state ? "state" : "output";
}

std::vector<PortRow> ports_of_function(const Function& function) {
  std::vector<PortRow> rows;
  for (const auto& [name, kind, spec] : function.ports()) {
    rows.emplace_back(name, name_of(kind), to_string(spec.dtype), spec.shape);
  }
  return rows;
}

std::vector<PortRow> ports_of_executable(const Executable& executable) {
  std::vector<PortRow> rows;
  for (const auto& [name, kind, type] : executable.ports()) {
    rows.emplace_back(name, name_of(kind), to_string(type.dtype), type.shape);
  }
  return rows;
}

std::vector<PortRow> ports_of_model(const GraphRunner& runner) {
  std::vector<PortRow> rows;
  for (const PortKind kind : {PortKind::input, PortKind::output}) {
    const GraphModel& model = runner.model();
    for (const ModelPort& port : kind == PortKind::input ? model.inputs() : model.outputs()) {
      std::optional<Dims> dims;
      if (port.axes) dims.emplace();
      for (const auto& [size, name] : port.axes.value_or(std::vector<ModelAxis>())) {
        const std::string own = port.name + "[" + std::to_string(dims->size()) + "]";
        dims->push_back(size ? Dim(*size) : Dim(name.empty() ? own : name));
      }
      rows.emplace_back(port.name, name_of(kind), to_string(port.dtype), dims);
    }
  }
  return rows;
}

/// In the types of their ports. Those that have them already are not copied.
NamedArrays views_of(const Arguments& arguments, const std::vector<FunctionPort>& ports) {
  NamedArrays arrays;
  for (const auto& [name, values] : arguments) {
    const auto port = std::ranges::find(ports, name, &FunctionPort::name);
    arrays[name] = port == ports.end() ? view_of(values) : view_of(values).to(port->spec.dtype);
  }
  return arrays;
}

CompileOptions options_of(std::string_view profile, std::string_view precision,
                          std::optional<std::string_view> quantize) {
  CompileOptions options = CompileOptions::profile(profile, parse_precision(precision));
  if (quantize) options.quantize = parse_dtype(*quantize);
  return options;
}

Graph graph_of(const std::vector<std::tuple<std::string, Tensor>>& outputs,
               const std::vector<Tensor>& updates) {
  Graph graph;
  for (const auto& [name, tensor] : outputs) graph.output(name, tensor);
  for (const Tensor& update : updates) graph.update(update);
  return graph;
}

std::tuple<int, int> as_tuple(const FunctionCounts& counts) {
  return {counts.compilations, counts.memory_plans};
}

void bind_models(nb::module_& module) {
  nb::class_<GraphModel>(module, "GraphModel")
      .def("__init__",
           [](GraphModel* self, const nb::bytes& model, const Reporter& reporter) {
             const std::string name(model.c_str(), model.size());
             const nb::gil_scoped_release released;
             new (self) GraphModel(name, reporter);
           })
      .def("with_outputs", &GraphModel::with_outputs)
      .def("summary", &GraphModel::summary)
      .def(
          "specialise",
          [](const GraphModel& self, const NamedArrays& inputs) {
            return self.specialise(inputs).graph;
          },
          WithoutGil());

  nb::class_<GraphRunner>(module, "GraphRunner")
      .def(nb::init<GraphModel, Device, CompileOptions>())
      .def("ports", ports_of_model)
      .def("buffers", &GraphRunner::buffers, WithoutGil())
      .def("reset", &GraphRunner::reset, WithoutGil())
      .def("counts", [](const GraphRunner& self) { return as_tuple(self.counts()); })
      .def(
          "run",
          [](const GraphRunner& self, const Arguments& inputs) {
            return self(views_of(inputs, {}));
          },
          WithoutGil());
}

using TorchArgument = std::optional<std::variant<Tensor, NamedSize, std::int64_t, double>>;

std::tuple<std::vector<std::optional<Tensor>>, std::map<std::size_t, Tensor>> translate(
    const TorchGraph& graph, const std::vector<TorchArgument>& given,
    const std::optional<Tensor>& key) {
  std::vector<TorchGraph::Argument> arguments(given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    const auto* each = given[i] ? &*given[i] : nullptr;
    if (const auto* x = std::get_if<Tensor>(each)) arguments[i] = *x;
    if (const auto* size = std::get_if<NamedSize>(each)) arguments[i] = size->dim;
    if (const auto* whole = std::get_if<std::int64_t>(each)) arguments[i] = Dim(*whole);
    if (const auto* number = std::get_if<double>(each)) arguments[i].emplace<double>(*number);
  }
  TorchGraph::Results results = graph(arguments, key.value_or(Tensor()));
  std::vector<std::optional<Tensor>> outputs;
  outputs.reserve(results.outputs.size());
  for (const Tensor& x : results.outputs) outputs.push_back(x ? std::optional(x) : std::nullopt);
  return {std::move(outputs), std::move(results.updates)};
}

void bind_torch_graphs(nb::module_& module) {
  nb::class_<TorchGraph>(module, "TorchGraph")
      .def(nb::init<std::string_view>())
      .def("lacking", &TorchGraph::lacking)
      .def("translate", translate, "arguments"_a, "key"_a = nb::none());
  module.def("imports_torch_op", imports_torch_op);
  module.def("torch_ops", torch_ops);
}

}  // namespace

void bind_functions(nb::module_& module) {
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def(nb::new_(&options_of), "profile"_a, "precision"_a, "quantize"_a.none());
  nb::class_<Graph>(module, "Graph").def(nb::new_(&graph_of));

  nb::class_<Executable>(module, "Executable")
      .def(nb::init<const Graph&, const Device&, const CompileOptions&>(), WithoutGil())
      .def("ports", ports_of_executable)
      .def("host_steps", &Executable::host_steps);

  nb::class_<Function>(module, "Function")
      .def(nb::init<const Graph&, const Device&, const CompileOptions&>(), WithoutGil())
      .def("ports", ports_of_function)
      .def("counts", [](const Function& self) { return as_tuple(self.counts()); })
      .def("depends_on_data", &Function::depends_on_data)
      .def("at", &Function::at, WithoutGil())
      .def(
          "run",
          [](const Function& self, const Arguments& inputs, const NamedSizes& sizes) {
            return self(views_of(inputs, self.ports()), sizes);
          },
          WithoutGil());

  module.def("cond", cond);
  module.def("while_loop", while_loop);
  module.def(
      "first_not_finite",
      [](const Graph& graph, const Arguments& inputs, const Function& function,
         const CompileOptions& options) {
        return first_not_finite(graph, views_of(inputs, function.ports()), function.device(),
                                options);
      },
      WithoutGil());
  bind_models(module);
  bind_torch_graphs(module);
}

}  // namespace warploom::python
