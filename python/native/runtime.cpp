// Loading, compiling and running.

#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "warploom/checkpoint.h"
#include "warploom/onnx_runner.h"

namespace warploom::python {
namespace {

using PortRow = std::tuple<std::string, std::string_view, std::string_view, Shape>;

void compile(Executable* self, const std::vector<std::tuple<std::string, Tensor>>& outputs,
             const std::vector<Tensor>& updates, const Device& device, std::string_view profile,
             std::string_view precision) {
  Graph graph;
  for (const auto& [name, tensor] : outputs) graph.output(name, tensor);
  for (const Tensor& update : updates) graph.update(update);
  new (self)
      Executable(graph, device, CompileOptions::profile(profile, parse_precision(precision)));
}

std::vector<PortRow> list_ports(const Executable& executable) {
  std::vector<PortRow> rows;
  for (const Port& port : executable.ports()) {
    const char* kind = port.kind == PortKind::input   ? "input"
                       : port.kind == PortKind::state ? "state"
                                                      : "output";
    rows.emplace_back(port.name, kind, to_string(port.type.dtype), port.type.shape);
  }
  return rows;
}

void set(Context& context, std::string_view name, const HostArray& values, std::string_view dtype) {
  const Array array = view_of(values);
  const DType wanted = parse_dtype(dtype);
  const nb::gil_scoped_release released;
  context.set(name, array.dtype() == wanted ? array : array.to(wanted));
}

void open_checkpoint(Checkpoint* self, const nb::bytes& model,
                     std::optional<std::string_view> quantize, const Reporter& reporter) {
  std::string name(model.c_str(), model.size());
  const nb::gil_scoped_release released;
  const Checkpoint files(std::move(name), reporter);
  new (self) Checkpoint(quantize ? files.quantised(parse_dtype(*quantize)) : files);
}

void open_onnx(OnnxRunner* self, const nb::bytes& model, const Device& device,
               std::string_view precision, const Reporter& reporter) {
  const std::string name(model.c_str(), model.size());
  const nb::gil_scoped_release released;
  new (self) OnnxRunner(OnnxModel(name, reporter), device,
                        CompileOptions::profile("encoder", parse_precision(precision)));
}

std::vector<std::string> names_of(const std::vector<OnnxPort>& ports) {
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &OnnxPort::name);
  return names;
}

}  // namespace

void bind_runtime(nb::module_& module) {
  nb::class_<Executable>(module, "Executable")
      .def("__init__", compile, WithoutGil())
      .def("ports", list_ports)
      .def("host_steps", &Executable::host_steps);

  nb::class_<Context>(module, "Context")
      .def(nb::init<const Executable&>(), WithoutGil())
      .def("bind", &Context::bind, WithoutGil())
      .def("buffer", &Context::buffer, nb::rv_policy::copy, WithoutGil())
      .def("set", set,
           nb::sig("def set(self, name: str, values: numpy.typing.NDArray[typing.Any], "
                   "dtype: str, /) -> None"))
      .def("run", &Context::run, WithoutGil())
      .def(
          "read", [](Context& self, std::string_view name) { return self.read(name); },
          WithoutGil());

  nb::class_<Weights>(module, "Weights", "The weights of a checkpoint, under a scope.")
      .def("__truediv__", [](const Weights& self, std::string_view name) { return self / name; })
      .def("__truediv__", [](const Weights& self, std::int64_t index) { return self / index; })
      .def("__getitem__", &Weights::tensor, "A constant for a graph.")
      .def("__contains__", &Weights::contains)
      .def(
          "__iter__", [](const Weights& self) { return nb::iter(nb::cast(self.names())); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[str]"))
      .def("names", &Weights::names)
      .def("numpy", &Weights::array, "name"_a);

  nb::class_<Checkpoint>(module, "Checkpoint")
      .def("__init__", open_checkpoint, "model"_a, "quantize"_a.none(), "reporter"_a)
      .def("weights", &Checkpoint::weights, WithoutGil());

  nb::class_<OnnxRunner>(module, "OnnxRunner")
      .def("__init__", open_onnx)
      .def("inputs", [](const OnnxRunner& self) { return names_of(self.model().inputs()); })
      .def("input_types",
           [](const OnnxRunner& self) {
             std::map<std::string, std::string_view> types;
             for (const OnnxPort& port : self.model().inputs())
               types[port.name] = to_string(port.dtype);
             return types;
           })
      .def("outputs", [](const OnnxRunner& self) { return names_of(self.model().outputs()); })
      .def("summary", [](const OnnxRunner& self) { return self.model().summary(); })
      .def("run", &OnnxRunner::operator(), WithoutGil());
}

}  // namespace warploom::python
