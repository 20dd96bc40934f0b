// Contexts and weights.

#include "bindings.h"
#include "warploom/checkpoint.h"
#include "warploom/executable.h"

namespace warploom::python {
namespace {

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

}  // namespace

void bind_runtime(nb::module_& module) {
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
      .def("__getitem__", nb::overload_cast<std::string_view>(&Weights::tensor, nb::const_),
           "A constant for a graph.")
      .def("__contains__", &Weights::contains)
      .def(
          "__iter__", [](const Weights& self) { return nb::iter(nb::cast(self.names())); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[str]"))
      .def("names", &Weights::names)
      .def("numpy", &Weights::array, "name"_a);

  nb::class_<Checkpoint>(module, "Checkpoint")
      .def("__init__", open_checkpoint, "model"_a, "quantize"_a.none(), "reporter"_a)
      .def("weights", &Checkpoint::weights, WithoutGil());
}

}  // namespace warploom::python
