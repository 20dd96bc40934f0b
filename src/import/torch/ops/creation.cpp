// Ops that make a tensor from sizes and numbers. What PyTorch leaves undefined is zeros.

#include "import/torch/arithmetic.h"
#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

/// Those of the argument "size", or else of the first.

Tensor filled(const Call& c) {
  return expand(reshape(c.converted(c.has("value") ? "value" : "fill_value"), {}), created_dims(c));
}

Tensor range(const Call& c) {
  const Value start = c.has("start") ? c["start"] : Value::of_integer(0), &end = c["end"];
  const Value step = c.has("step") ? c["step"] : Value::of_integer(1);
  const bool is_whole = start.is_whole() && end.is_whole() && step.is_whole();
  Dim count;
  if (const std::optional<Dims> declared = c.result_dims(); declared && declared->size() == 1) {
    count = declared->front();
  } else if (is_whole) {
    count = -((start.integer - end.integer) / step.integer);
  } else {
    count = calculate("math.ceil", {calculate("/", {calculate("-", {end, start}), step})}).integer;
  }
  const DType dtype = is_whole || !is_float(c.dtype()) ? DType::i64 : working_type(c.dtype());
  Tensor places = arange(count, dtype);
  if (step.known() != 1) places = places * step.as(dtype);
  return start.known() == 0 ? places : places + start.as(dtype);
}

/// As PyTorch does, it steps from the nearer end.
Tensor evenly_spaced(const Call& c) {
  const DType dtype = ir::working_type(is_float(c.dtype()) ? c.dtype() : DType::f64);
  const auto bound = [&](Key key) {
    return cast(c[key].as(is_float(c.dtype()) ? dtype : c.dtype()), dtype);
  };
  const Tensor first = bound(0), last = bound(1);
  const Dim count = c.size(2);
  const Tensor i = arange(count, dtype), step = (last - first) / max(count - 1, 1);
  return where(i < max(count / 2, 1), first + step * i,
               last - step * (scalar(count - 1, dtype) - i));
}

Tensor with_diagonal(const Call& c) {
  const Tensor x = c.self();
  if (x.rank() != 2 || c.flag("wrap")) refuse("anything but the main diagonal of a matrix");
  return where(eye(x.dim(0), x.dim(1), 0, DType::boolean), c.converted(1), x);
}

template <Tensor (*window)(const Dim&, bool, DType)>
Tensor window_of(const Call& c) {
  return window(c.size(0), c.flag("periodic", true), c.dtype());
}

}  // namespace

Operators creation_operators() {
  return {
      {"zeros zeros_like new_zeros zero empty.memory_format empty_like new_empty empty_strided "
       "new_empty_strided empty_permuted",
       [](const Call& c) { return full(created_dims(c), 0, c.dtype()); }},
      {"ones ones_like new_ones",
       [](const Call& c) { return full(created_dims(c), 1, c.dtype()); }},
      {"full full_like new_full fill.Scalar fill.Tensor", filled},
      {"scalar_tensor", [](const Call& c) { return c.converted(0); }},
      {"arange arange.start arange.start_step", range},
      {"linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor",
       evenly_spaced},
      {"eye eye.m",
       [](const Call& c) { return eye(c.size(0), c.size("m", c.size(0)), 0, c.dtype()); }},
      {"fill_diagonal", with_diagonal},
      {"hann_window hann_window.periodic", window_of<hann_window>},
      {"hamming_window hamming_window.periodic", window_of<hamming_window>},
      {"blackman_window blackman_window.periodic", window_of<blackman_window>},
      {"bartlett_window bartlett_window.periodic", window_of<bartlett_window>},
  };
}

}  // namespace warploom::torch
