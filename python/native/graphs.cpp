// Tensors and ops.

#include <nanobind/stl/variant.h>

#include <array>
#include <span>

#include "bindings.h"
#include "warploom/custom_op.h"
#include "warploom/error.h"
#include "warploom/nn.h"

namespace warploom::python {
namespace {

// Integers come first, or NumPy's would be taken as doubles.
using Scalar = std::variant<std::int64_t, double>;
using Value = std::variant<Tensor, std::int64_t, double>;
using Optional = std::optional<Tensor>;
using Sizes = std::vector<std::int64_t>;
using Axes = std::optional<std::variant<int, std::vector<int>>>;

template <typename Function>
struct Named {
  const char* name;
  Function* function;
};

using Unary = Named<Tensor(const Tensor&)>;
using Binary = Named<Tensor(const Operand&, const Operand&)>;
using Reduction = Named<Tensor(const Tensor&, const std::vector<int>&, bool)>;

template <typename ScalarOrValue>
double exact_double(const ScalarOrValue& value) {
  if (const auto* number = std::get_if<double>(&value)) return *number;
  const std::int64_t integer = std::get<std::int64_t>(value);
  const auto rounded = static_cast<double>(integer);
  if (rounded >= 0x1p63 || static_cast<std::int64_t>(rounded) != integer) {
    throw Error(ErrorKind::invalid_argument,
                std::to_string(integer) + " would be rounded as an operand; use constant()");
  }
  return rounded;
}

Operand operand(const Value& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
  if (const auto* number = std::get_if<double>(&value)) return *number;
  return static_cast<std::int64_t>(exact_double(value));
}

/// As in PyTorch, a factor is not first rounded to 16 bits, where 1e5 would be infinite.
template <Tensor (*function)(const Operand&, const Operand&)>
Tensor scale(const Operand& a, const Operand& b) {
  const Tensor& x = a.number() ? b.tensor() : a.tensor();
  const bool is_half = x.dtype() == DType::f16 || x.dtype() == DType::bf16;
  if (!is_half || (!a.number() && !b.number())) return function(a, b);
  const Tensor wide = cast(x, DType::f32);
  return cast(a.number() ? function(a, wide) : function(wide, b), x.dtype());
}

/// The garbage collector cannot see into a graph, so a graph refers only weakly to the kernels of
/// its custom ops. Each Tensor keeps those that it depends on, in its attribute "_kernels".
struct InheritsKernels {
  static void precall(PyObject** /*args*/, std::size_t /*count*/,
                      nb::detail::cleanup_list* /*cleanup*/) {}

  static void postcall(PyObject** args, std::size_t count, nb::handle result) {
    if (!result.is_valid() || !nb::isinstance<Tensor>(result)) return;
    nb::object kernels = nb::frozenset();
    const auto inherit = [&](nb::handle from) {
      if (nb::hasattr(from, "_kernels")) kernels = kernels | from.attr("_kernels");
    };
    for (const nb::handle argument : std::span(args, count)) {
      inherit(argument);
      if (PySequence_Check(argument.ptr()) == 0 || nb::hasattr(argument, "__array__")) continue;
      for (const nb::handle item : argument) inherit(item);
    }
    if (nb::len(kernels) > 0) result.attr("_kernels") = kernels;
  }
};

/// A module or a class, in which to define functions from tensors to a tensor.
template <typename Scope>
struct OpsOf {
  Scope& scope;

  template <typename... Arguments>
  const OpsOf& def(const char* name, Arguments&&... arguments) const {
    scope.def(name, std::forward<Arguments>(arguments)..., nb::call_policy<InheritsKernels>());
    return *this;
  }
};

using Ops = OpsOf<nb::module_>;

Tensor present(const Optional& tensor) { return tensor.value_or(Tensor()); }

std::vector<int> axes_of(const Tensor& x, const Axes& axes) {
  if (axes) return axes->index() == 0 ? std::vector{std::get<0>(*axes)} : std::get<1>(*axes);
  std::vector<int> all(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) all[axis] = axis;
  return all;
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor> tensor(module, "Tensor", "A symbolic value in a graph. It holds no data.",
                            nb::dynamic_attr());
  const OpsOf<nb::class_<Tensor>> operators{tensor};
  tensor.def_prop_ro("dtype", [](const Tensor& x) { return to_string(x.dtype()); })
      .def_prop_ro(
          "shape", [](const Tensor& x) { return nb::tuple(nb::cast(x.shape())); },
          nb::for_getter(nb::sig("def shape(self, /) -> tuple[int, ...]")))
      .def("__repr__", [](const Tensor& x) { return "Tensor(" + to_string(x.type()) + ")"; })
      .def("__bool__", [](const Tensor&) -> bool {
        throw nb::type_error("a Tensor has no value until its graph runs; use where()");
      });
  operators.def("__neg__", [](const Tensor& x) { return -x; })
      .def("__abs__", static_cast<Tensor (*)(const Tensor&)>(abs))
      .def("__invert__", logical_not)
      .def("__and__", logical_and, nb::is_operator())
      .def("__or__", logical_or, nb::is_operator())
      .def("__matmul__", matmul, nb::is_operator());
  // Stops NumPy from applying an operator to each element of an array on the left.
  tensor.attr("__array_ufunc__") = nb::none();

  const auto bind = [&](const std::string& name, auto* function, bool is_reflected) {
    const auto apply = [=](const Tensor& a, const Value& b) {
      return is_reflected ? function(operand(b), a) : function(a, operand(b));
    };
    operators.def(("__" + name + "__").c_str(), apply, nb::is_operator());
  };
  for (const Binary& op : {Binary{"add", operator+}, Binary{"sub", operator- }, Binary{"mul", scale<operator*>},
                           Binary{"truediv", scale<operator/>}, Binary{"pow", pow}}) {
    bind(op.name, op.function, false);
    bind(std::string("r") + op.name, op.function, true);
  }
  for (const Binary& op : {Binary{"lt", operator<}, Binary{"le", operator<=}, Binary{"gt", operator>},
                           Binary{"ge", operator>=}, Binary{"eq", equal}, Binary{"ne", not_equal}}) {
    bind(op.name, op.function, false);
  }
  // Python would otherwise compare identities, and put the resulting bool in the graph.
  for (const char* name : {"__eq__", "__ne__"}) {
    const auto refuse = [](const Tensor&, const nb::sequence&) -> Tensor {
      throw nb::type_error("an array enters a graph through constant()");
    };
    tensor.def(name, refuse, nb::is_operator());
  }
}

void bind_sources(nb::module_& module) {
  module.def(
      "input",
      [](std::string name, std::string_view dtype, Shape shape) {
        return input(std::move(name), parse_dtype(dtype), std::move(shape));
      },
      "name"_a, "dtype"_a, "shape"_a, "A value that the caller gives for each run.");
  module.def(
      "state",
      [](std::string name, std::string_view dtype, Shape shape) {
        return state(std::move(name), parse_dtype(dtype), std::move(shape));
      },
      "name"_a, "dtype"_a, "shape"_a, "A buffer that keeps its contents between runs.");
  module.def("constant", constant);
  module.def(
      "full",
      [](Shape shape, const Scalar& value, std::string_view dtype) {
        return full(std::move(shape), exact_double(value), parse_dtype(dtype));
      },
      "shape"_a, "value"_a, "dtype"_a = "f32");
  module.def(
      "arange",
      [](std::int64_t count, std::string_view dtype) { return arange(count, parse_dtype(dtype)); },
      "count"_a, "dtype"_a = "i32");
}

void bind_elementwise(const Ops& module) {
  const std::vector<Unary> unary = {{"exp", exp},
                                    {"log", log},
                                    {"sqrt", sqrt},
                                    {"rsqrt", rsqrt},
                                    {"sin", sin},
                                    {"cos", cos},
                                    {"tanh", tanh},
                                    {"erf", erf},
                                    {"floor", floor},
                                    {"ceil", ceil},
                                    {"round", round},
                                    {"relu", relu},
                                    {"silu", silu},
                                    {"gelu", gelu},
                                    {"gelu_tanh", gelu_tanh},
                                    {"sigmoid", sigmoid},
                                    {"merge_heads", merge_heads}};
  for (const Unary& op : unary) module.def(op.name, op.function, "x"_a);
  for (const Binary& op : {Binary{"minimum", minimum}, Binary{"maximum", maximum}, Binary{"fmod", operator%}}) {
    const auto apply = [op](const Value& a, const Value& b) {
      return op.function(operand(a), operand(b));
    };
    module.def(op.name, apply, "a"_a, "b"_a);
  }
  module.def(
      "where",
      [](const Tensor& condition, const Value& a, const Value& b) {
        return where(condition, operand(a), operand(b));
      },
      "condition"_a, "if_true"_a, "if_false"_a);
  module.def(
      "cast", [](const Tensor& x, std::string_view dtype) { return cast(x, parse_dtype(dtype)); },
      "x"_a, "dtype"_a);
  module.def(
      "quantise",
      [](const Tensor& x, std::string_view dtype) { return quantise(x, parse_dtype(dtype)); },
      "weight"_a, "dtype"_a);
}

void bind_reductions(const Ops& module) {
  for (const Reduction& op : {Reduction{"sum", sum}, Reduction{"mean", mean}, Reduction{"max", max},
                              Reduction{"min", min}}) {
    const auto apply = [op](const Tensor& x, const Axes& axes, bool keep) {
      return op.function(x, axes_of(x, axes), keep);
    };
    module.def(op.name, apply, "x"_a, "axis"_a = nb::none(), "keepdims"_a = false);
  }
  module.def("argmax", argmax, "x"_a, "axis"_a, "keepdims"_a = false);
  module.def("softmax", softmax, "x"_a, "axis"_a = -1);
  module.def(
      "layer_norm",
      [](const Tensor& x, const Optional& gain, const Optional& bias, double epsilon) {
        return layer_norm(x, present(gain), present(bias), epsilon);
      },
      "x"_a, "gain"_a = nb::none(), "bias"_a = nb::none(), "epsilon"_a = 1e-5);
  module.def(
      "rms_norm",
      [](const Tensor& x, const Optional& gain, double epsilon) {
        return rms_norm(x, present(gain), epsilon);
      },
      "x"_a, "gain"_a = nb::none(), "epsilon"_a = 1e-6);
  module.def(
      "group_norm",
      [](const Tensor& x, std::int64_t groups, const Optional& gain, const Optional& bias,
         double epsilon) { return group_norm(x, groups, present(gain), present(bias), epsilon); },
      "x"_a, "groups"_a, "gain"_a = nb::none(), "bias"_a = nb::none(), "epsilon"_a = 1e-5);
}

Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values, bool causal,
              std::optional<std::int64_t> window, std::optional<double> scale,
              const Optional& key_lengths, const Optional& key_mask, const Optional& bias) {
  if (window && !causal) throw Error(ErrorKind::invalid_argument, "a window needs causal=True");
  const Mask mask = !causal ? Mask::none : window ? Mask::sliding_window : Mask::causal;
  return attention(
      queries, keys, values,
      {mask, window.value_or(0), scale, present(key_lengths), present(key_mask), present(bias)});
}

void bind_layers(const Ops& module) {
  module.def(
      "linear",
      [](const Tensor& x, const Tensor& weight, const Optional& bias) {
        return linear(x, weight, present(bias));
      },
      "x"_a, "weight"_a, "bias"_a = nb::none());
  for (const bool is_transposed : {false, true}) {
    const auto apply = [=](const Tensor& x, const Tensor& weight, const Optional& bias,
                           Sizes stride, Sizes padding, Sizes dilation, std::int64_t groups) {
      const ConvOptions options{std::move(stride), std::move(padding), std::move(dilation), groups};
      return is_transposed ? conv_transpose(x, weight, present(bias), options)
                           : conv(x, weight, present(bias), options);
    };
    module.def(is_transposed ? "conv_transpose" : "conv", apply, "x"_a, "weight"_a,
               "bias"_a = nb::none(), nb::kw_only(), "stride"_a = Sizes(), "padding"_a = Sizes(),
               "dilation"_a = Sizes(), "groups"_a = 1);
  }
  module.def("upsample_nearest", upsample_nearest, "x"_a, "factor"_a);
  module.def("split_heads", split_heads, "x"_a, "heads"_a);
  module.def(
      "rope",
      [](const Tensor& x, const Tensor& cos, const Tensor& sin, bool adjacent) {
        return rope(x, cos, sin, adjacent ? RopePairs::adjacent : RopePairs::half_split);
      },
      "x"_a, "cos"_a, "sin"_a, nb::kw_only(), "adjacent"_a = false);
  module.def("attention", attend, "queries"_a, "keys"_a, "values"_a, nb::kw_only(),
             "causal"_a = false, "window"_a = nb::none(), "scale"_a = nb::none(),
             "key_lengths"_a = nb::none(), "key_mask"_a = nb::none(), "bias"_a = nb::none());
  module.def(
      "cache_write",
      [](const Tensor& cache, const Tensor& values, const Tensor& starts, const Optional& slots) {
        return cache_write(cache, values, starts, present(slots));
      },
      "cache"_a, "values"_a, "starts"_a, "slots"_a = nb::none());
}

void bind_layout(const Ops& module) {
  module.def("gather", gather, "x"_a, "indices"_a, "axis"_a = 0);
  module.def("take_along", take_along, "x"_a, "indices"_a, "axis"_a);
  module.def("reshape", reshape, "x"_a, "shape"_a);
  module.def("transpose", transpose, "x"_a, "order"_a);
  module.def("swap_axes", swap_axes, "x"_a, "first"_a, "second"_a);
  module.def("unsqueeze", unsqueeze, "x"_a, "axis"_a);
  module.def("slice", slice, "x"_a, "axis"_a, "begin"_a, "end"_a, "step"_a = 1);
  module.def("flip", flip, "x"_a, "axis"_a);
  module.def("expand", expand, "x"_a, "shape"_a);
  module.def("concat", concat, "parts"_a, "axis"_a);
  module.def(
      "pad",
      [](const Tensor& x, int axis, std::int64_t before, std::int64_t after, const Scalar& value) {
        return pad(x, axis, before, after, exact_double(value));
      },
      "x"_a, "axis"_a, "before"_a, "after"_a, "value"_a = 0.0);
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

}  // namespace

void bind_graphs(nb::module_& module) {
  bind_tensor(module);
  bind_sources(module);
  bind_elementwise({module});
  bind_reductions({module});
  bind_layers({module});
  bind_layout({module});
  module.def("custom_op", python_op);
}

}  // namespace warploom::python
