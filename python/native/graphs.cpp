// Tensors, their sizes, and custom ops. The other ops are in ops.cpp.

#include <array>
#include <iterator>

#include "op_table.h"
#include "warploom/bitwise.h"
#include "warploom/custom_op.h"
#include "warploom/error.h"
#include "warploom/ops/math.h"

namespace warploom::python {
namespace {

/// As in PyTorch, a factor is not first rounded to 16 bits, where 1e5 would be infinite.
template <Tensor (*function)(const Operand&, const Operand&)>
Tensor scale(const Operand& a, const Operand& b) {
  const Tensor& x = a.number() ? b.tensor() : a.tensor();
  const bool is_half = x.dtype() == DType::f16 || x.dtype() == DType::bf16;
  if (!is_half || (!a.number() && !b.number())) return function(a, b);
  const Tensor wide = cast(x, DType::f32);
  return cast(a.number() ? function(a, wide) : function(wide, b), x.dtype());
}

/// An op on bits, which is a logical one for booleans.
template <Tensor (*on_bits)(const Operand&, const Operand&),
          Tensor (*logical)(const Tensor&, const Tensor&)>
Tensor bitwise(const Operand& a, const Operand& b) {
  const auto is_boolean = [](const Operand& x) {
    return x.tensor() && x.tensor().dtype() == DType::boolean;
  };
  return is_boolean(a) && is_boolean(b) ? logical(a.tensor(), b.tensor()) : on_bits(a, b);
}

void bind_dim(nb::module_& module) {
  using Operation = Dim::Operation;
  nb::class_<NamedSize> size(module, "Dim",
                             "A named size, or an expression over some. Division rounds down.",
                             nb::dynamic_attr());
  const auto inherits = nb::call_policy<InheritsKernels>();
  size.def(nb::init<std::string>(), "name"_a)
      .def("__repr__", [](const NamedSize& self) { return to_string(self.dim); })
      .def(
          "__neg__", [](const NamedSize& self) { return -self.dim; }, inherits)
      .def("__hash__",
           [](const NamedSize& self) { return nb::hash(nb::cast(to_string(self.dim))); })
      .def(
          "__eq__",
          [](const NamedSize& self, nb::handle other) {
            Dim dim;
            return nb::try_cast(other, dim) && self.dim == dim;
          },
          nb::is_operator())
      .def_static(
          "min", [](const Dim& a, const Dim& b) { return min(a, b); }, inherits)
      .def_static("max", [](const Dim& a, const Dim& b) { return max(a, b); }, inherits);
  for (const auto& [name, operation] :
       std::array<std::pair<std::string, Operation>, 5>{{{"add", Operation::add},
                                                         {"sub", Operation::subtract},
                                                         {"mul", Operation::multiply},
                                                         {"floordiv", Operation::divide},
                                                         {"mod", Operation::remainder}}}) {
    for (const bool is_reflected : {false, true}) {
      const auto apply = [is_reflected, op = operation](const NamedSize& a, const Dim& b) {
        return is_reflected ? Dim::apply(op, b, a.dim) : Dim::apply(op, a.dim, b);
      };
      size.def(((is_reflected ? "__r" : "__") + name + "__").c_str(), apply, nb::is_operator(),
               inherits);
    }
  }
}

void bind_operators(nb::class_<Tensor>& tensor) {
  const OpsOf<nb::class_<Tensor>> operators{tensor};
  operators.def("__neg__", [](const Tensor& x) { return -x; })
      .def("__abs__", static_cast<Tensor (*)(const Tensor&)>(abs))
      .def("__invert__",
           [](const Tensor& x) { return x.dtype() == DType::boolean ? logical_not(x) : ~x; })
      .def("__matmul__", matmul, nb::is_operator());
  // Stops NumPy from applying an operator to each element of an array on the left.
  tensor.attr("__array_ufunc__") = nb::none();

  const auto bind = [&](const std::string& name, auto* function, bool is_reflected) {
    const auto apply = [=](const Tensor& a, const Operand& b) {
      return is_reflected ? function(b, a) : function(a, b);
    };
    operators.def(("__" + name + "__").c_str(), apply, nb::is_operator());
  };
  // clang-format off
  const std::vector<Binary> arithmetic = {
      {"add", operator+}, {"sub", operator-}, {"mul", scale<operator*>}, {"truediv", scale<operator/>},
      {"floordiv", floor_divide}, {"mod", remainder}, {"pow", pow},
      {"and", bitwise<operator&, logical_and>}, {"or", bitwise<operator|, logical_or>},
      {"xor", bitwise<operator^, logical_xor>}, {"lshift", shift_left}, {"rshift", shift_right}};
  const std::vector<Binary> comparisons = {
      {"lt", operator<}, {"le", operator<=}, {"gt", operator>}, {"ge", operator>=}, {"eq", equal},
      {"ne", not_equal}};
  // clang-format on
  for (const Binary& op : arithmetic) {
    bind(op.name, op.function, false);
    bind(std::string("r") + op.name, op.function, true);
  }
  for (const Binary& op : comparisons) bind(op.name, op.function, false);
  // Python would otherwise compare identities, and put the resulting bool in the graph.
  for (const char* name : {"__eq__", "__ne__"}) {
    const auto refuse = [](const Tensor&, const nb::sequence&) -> Tensor {
      throw nb::type_error("an array enters a graph through constant()");
    };
    tensor.def(name, refuse, nb::is_operator());
  }
}

nb::object indexing(const char* name) {
  return nb::module_::import_("warploom._indexing").attr(name);
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor> tensor(module, "Tensor", "A symbolic value in a graph. It holds no data.",
                            nb::dynamic_attr());
  tensor.def_prop_ro("dtype", [](const Tensor& x) { return to_string(x.dtype()); })
      .def_prop_ro(
          "shape",
          [](nb::pointer_and_handle<Tensor> x) {
            const nb::tuple shape(nb::cast(x.p->dims()));
            inherit_kernels(shape, {x.h});
            return shape;
          },
          nb::for_getter(nb::sig("def shape(self, /) -> tuple[int | Dim, ...]")))
      .def_prop_ro("ndim", &Tensor::rank)
      .def("__repr__", [](const Tensor& x) { return "Tensor(" + to_string(x.spec()) + ")"; })
      .def("__bool__",
           [](const Tensor&) -> bool {
             throw nb::type_error("a Tensor has no value until its graph runs; use where()");
           })
      .def(
          "__getitem__", [](nb::handle x, nb::handle key) { return indexing("get")(x, key); },
          "key"_a.none(),
          nb::sig("def __getitem__(self, key: warploom._indexing.Key, /) -> Tensor"))
      .def(
          "__iter__",
          [](nb::handle x) {
            return nb::iter(nb::module_::import_("warploom").attr("unstack")(x));
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Tensor]"))
      .def_prop_ro(
          "at", [](nb::handle x) { return indexing("Updater")(x); },
          nb::for_getter(nb::sig("def at(self, /) -> warploom._indexing.Updater")),
          "x.at[key].set(values) is a copy of x with x[key] replaced.");
  bind_operators(tensor);
}

using Kernel = std::function<std::vector<Array>(std::vector<Array>)>;

/// Python may keep what it is given, so the kernel works on copies.
void run_kernel(const Kernel& kernel, const CustomCall& call, int inputs, int outputs) {
  std::vector<Array> operands;
  operands.reserve(inputs);
  for (int i = 0; i < inputs; ++i) {
    operands.push_back(Array::borrow(call.input_type(i), call.input_bytes(i).data(), nullptr));
  }
  const std::vector<Array> results = kernel(std::move(operands));
  for (int i = 0; i < outputs; ++i) {
    const TensorType& type = call.output_type(i);
    if (results.at(i).shape() != type.shape) {
      throw Error(ErrorKind::invalid_argument, "a custom op gave " + to_string(results[i].type()) +
                                                   " in place of " + to_string(type));
    }
    const Array converted = results[i].to(type.dtype);
    std::ranges::copy(converted.bytes(), call.output_bytes(i).begin());
  }
}

std::vector<Tensor> python_op(std::string name, const std::vector<Tensor>& inputs,
                              const std::vector<std::string>& dtypes,
                              const std::vector<Shape>& shapes, const Kernel& kernel) {
  std::vector<TensorType> types(dtypes.size());
  for (std::size_t i = 0; i < types.size(); ++i) types[i] = {parse_dtype(dtypes[i]), shapes.at(i)};
  const std::array counts{static_cast<int>(inputs.size()), static_cast<int>(types.size())};
  return custom_op(std::move(name), inputs, types, [kernel, counts](const CustomCall& call) {
    run_kernel(kernel, call, counts[0], counts[1]);
  });
}

/// `object` itself, or what is in its nested lists and tuples.
std::vector<nb::handle> items_of(nb::handle object) {
  if (!nb::isinstance<nb::list>(object) && !nb::isinstance<nb::tuple>(object)) return {object};
  std::vector<nb::handle> items;
  for (const nb::handle each : object) std::ranges::copy(items_of(each), std::back_inserter(items));
  return items;
}

nb::object kernels_of(nb::handle object) {
  return nb::getattr(object, "_kernels", nb::frozenset());
}

}  // namespace

double exact_double(const Scalar& value) {
  if (const auto* number = std::get_if<double>(&value)) return *number;
  const std::int64_t integer = std::get<std::int64_t>(value);
  const auto rounded = static_cast<double>(integer);
  if (rounded >= 0x1p63 || static_cast<std::int64_t>(rounded) != integer) {
    throw Error(ErrorKind::invalid_argument,
                std::to_string(integer) + " would be rounded as an operand; use constant()");
  }
  return rounded;
}

void inherit_kernels(nb::handle heirs, const std::vector<nb::handle>& sources) {
  nb::object kernels = nb::frozenset();
  for (const nb::handle source : sources) {
    for (const nb::handle item : items_of(source)) kernels = kernels | kernels_of(item);
  }
  if (nb::len(kernels) == 0) return;
  for (const nb::handle item : items_of(heirs)) {
    if (nb::hasattr(item, "__dict__")) item.attr("_kernels") = kernels | kernels_of(item);
  }
}

void InheritsKernels::postcall(PyObject** args, std::size_t count, nb::handle result) {
  if (!result.is_valid() || count == 0) return;
  inherit_kernels(result.is_none() ? args[0] : result, {args, args + count});
}

void bind_graphs(nb::module_& module) {
  bind_dim(module);
  bind_tensor(module);
  module.def("constant", constant);
  module.def("custom_op", python_op);
  auto ops = nb::borrow<nb::module_>(PyImport_AddModule("warploom._ops"));
  bind_ops(ops);
  bind_blocks(ops);
}

}  // namespace warploom::python
