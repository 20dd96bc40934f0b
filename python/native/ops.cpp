// The table of ops. A row here, and `make stubs`, are all that an op needs to be in Python.

#include <numeric>

#include "op_table.h"
#include "warploom/control_flow.h"
#include "warploom/error.h"
#include "warploom/nn.h"
#include "warploom/ops/all.h"

namespace warploom::python {
namespace {

using Axes = std::optional<std::variant<int, std::vector<int>>>;

std::vector<int> axes_of(T x, const Axes& axes) {
  if (axes) return axes->index() == 0 ? std::vector{std::get<0>(*axes)} : std::get<1>(*axes);
  std::vector<int> all(x.rank());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

ScatterOptions scattering(Choice mode, bool from_end) {
  return {named<ScatterMode>(mode, {"replace", "add", "mul", "min", "max"}), from_end};
}

Interpolation interpolation(Choice mode) {
  return named<Interpolation>(mode, {"nearest", "linear", "cubic"});
}

// NOLINTBEGIN(performance-unnecessary-value-param)
// clang-format off

void bind_sources(const Ops& ops) {
  ops.def("input", input, "name"_a, "dtype"_a, "shape"_a, "A value that the caller gives for each run.")
      .def("state", state, "name"_a, "dtype"_a, "shape"_a, "A buffer that keeps its contents between runs.")
      .def("full", [](Dims shape, const Scalar& value, DType dtype) { return full(shape, exact_double(value), dtype); },
           "shape"_a, "value"_a, "dtype"_a = "f32")
      .def("arange", arange, "count"_a, "dtype"_a = "i32")
      .def("scalar", scalar, "size"_a, "dtype"_a = "i64")
      .def("size_from", size_from, "count"_a)
      .def("linspace", linspace, "first"_a, "last"_a, "count"_a, "dtype"_a = "f32")
      .def("eye", eye, "rows"_a, "columns"_a, "k"_a = 0, "dtype"_a = "f32")
      .def("tri", tri, "rows"_a, "columns"_a, "k"_a = 0, "dtype"_a = "f32");
}

void bind_elementwise(const Ops& ops) {
  const std::vector<Named<Tensor(T)>> unary = {
      {"abs", abs}, {"sign", sign}, {"square", square}, {"reciprocal", reciprocal}, {"sqrt", sqrt},
      {"rsqrt", rsqrt}, {"floor", floor}, {"ceil", ceil}, {"round", round}, {"trunc", trunc},
      {"exp", exp}, {"expm1", expm1}, {"log", log}, {"log1p", log1p}, {"log2", log2},
      {"log10", log10}, {"erf", erf}, {"erfinv", erfinv}, {"sin", sin}, {"cos", cos}, {"tan", tan},
      {"asin", asin}, {"acos", acos}, {"atan", atan}, {"sinh", sinh}, {"cosh", cosh}, {"tanh", tanh},
      {"asinh", asinh}, {"acosh", acosh}, {"atanh", atanh}, {"degrees", degrees},
      {"radians", radians}, {"isnan", isnan}, {"isinf", isinf}, {"isfinite", isfinite},
      {"isposinf", isposinf}, {"isneginf", isneginf}, {"relu_squared", relu_squared},
      {"to_fp8", to_fp8}, {"from_fp8", from_fp8},
      {"logical_not", logical_not}, {"relu", relu}, {"relu6", relu6}, {"selu", selu},
      {"sigmoid", sigmoid}, {"log_sigmoid", log_sigmoid}, {"silu", silu}, {"gelu", gelu},
      {"gelu_tanh", gelu_tanh}, {"softplus", softplus}, {"softsign", softsign}, {"mish", mish},
      {"hard_swish", hard_swish}, {"merge_heads", merge_heads}, {"det", det}, {"inverse", inverse},
      {"hadamard_transform", hadamard_transform}};
  for (const auto& [name, function] : unary) ops.def(name, function, "x"_a);

  const std::vector<Binary> of_operands = {
      {"minimum", minimum}, {"maximum", maximum}, {"pow", pow}, {"fmod", operator%},
      {"remainder", remainder}, {"floor_divide", floor_divide}};
  for (const auto& [name, function] : of_operands) ops.def(name, function, "a"_a, "b"_a);

  const std::vector<Named<Tensor(T, T)>> of_tensors = {
      {"logical_and", logical_and}, {"logical_or", logical_or}, {"logical_xor", logical_xor},
      {"logaddexp", logaddexp}, {"atan2", atan2}, {"integer_power", integer_power},
      {"swiglu", swiglu}, {"matmul", matmul}, {"inner", inner}, {"outer", outer}, {"kron", kron},
      {"cross", cross}, {"solve", solve}, {"hypot", hypot}, {"array_equal", array_equal}};
  for (const auto& [name, function] : of_tensors) ops.def(name, function, "a"_a, "b"_a);

  ops.def("where", where, "condition"_a, "if_true"_a, "if_false"_a)
      .def("cast", warploom::cast, "x"_a, "dtype"_a)
      .def("bitcast", bitcast, "x"_a, "dtype"_a)
      .def("quantise", quantise, "weight"_a, "dtype"_a)
      .def("clip", clip, "x"_a, "low"_a, "high"_a)
      .def("isclose", isclose, "a"_a, "b"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8)
      .def("allclose", allclose, "a"_a, "b"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8)
      .def("nan_to_num", nan_to_num, "x"_a, "nan"_a = 0.0, "posinf"_a = nb::none(), "neginf"_a = nb::none())
      .def("leaky_relu", leaky_relu, "x"_a, "slope"_a = 0.01)
      .def("heaviside", heaviside, "x"_a, "threshold"_a = 0.0)
      .def("quick_gelu", quick_gelu, "x"_a, "alpha"_a = 1.702)
      .def("elu", elu, "x"_a, "alpha"_a = 1.0)
      .def("celu", celu, "x"_a, "alpha"_a = 1.0)
      .def("hard_sigmoid", hard_sigmoid, "x"_a, "slope"_a = 1.0 / 6, "offset"_a = 0.5)
      .def("hard_shrink", hard_shrink, "x"_a, "limit"_a = 0.5)
      .def("soft_shrink", soft_shrink, "x"_a, "limit"_a = 0.5)
      .def("glu", glu, "x"_a, "axis"_a = -1);
}

/// `extra` names the parameters after the third.
template <typename... Rest, typename... Extra>
void reduction(const Ops& ops, const char* name, Tensor (*reduce)(T, const std::vector<int>&, bool, Rest...),
               const Extra&... extra) {
  ops.def(name, [reduce](T x, const Axes& axes, bool keep, Rest... rest) { return reduce(x, axes_of(x, axes), keep, rest...); },
          "x"_a, "axis"_a = nb::none(), "keepdims"_a = false, extra...);
}

void bind_reductions(const Ops& ops) {
  const std::vector<Named<Tensor(T, const std::vector<int>&, bool)>> plain = {
      {"sum", sum}, {"mean", mean}, {"max", max}, {"min", min}, {"prod", prod}, {"all", all},
      {"any", any}, {"logsumexp", logsumexp}, {"median", median}, {"count_nonzero", count_nonzero}};
  for (const auto& [name, function] : plain) reduction(ops, name, function);
  reduction(ops, "var", variance, "ddof"_a = 0);
  reduction(ops, "std", stddev, "ddof"_a = 0);
  reduction(ops, "vector_norm", vector_norm, "p"_a = 2.0);

  const std::vector<Named<Tensor(T, int, CumulativeOptions)>> scans = {
      {"cumsum", cumsum}, {"cumprod", cumprod}, {"cummin", cummin}, {"cummax", cummax},
      {"logcumsumexp", logcumsumexp}};
  for (const auto& op : scans) {
    ops.def(op.name, [op](T x, int axis, bool reverse, bool exclusive) { return op.function(x, axis, {reverse, exclusive}); },
            "x"_a, "axis"_a, nb::kw_only(), "reverse"_a = false, "exclusive"_a = false);
  }

  ops.def("argmax", argmax, "x"_a, "axis"_a, "keepdims"_a = false)
      .def("argmin", argmin, "x"_a, "axis"_a, "keepdims"_a = false)
      .def("softmax", softmax, "x"_a, "axis"_a = -1)
      .def("softmin", softmin, "x"_a, "axis"_a = -1)
      .def("log_softmax", log_softmax, "x"_a, "axis"_a = -1)
      .def("diff", diff, "x"_a, "axis"_a = -1, "order"_a = 1);
}

void bind_norms(const Ops& ops) {
  ops.def("batch_norm", [](T x, T centre, T spread, Optional gain, Optional bias, double epsilon) {
             return batch_norm(x, centre, spread, present(gain), present(bias), epsilon);
           }, "x"_a, "mean"_a, "variance"_a, "gain"_a = nb::none(), "bias"_a = nb::none(), "epsilon"_a = 1e-5)
      .def("instance_norm", [](T x, Optional gain, Optional bias, double epsilon) { return instance_norm(x, present(gain), present(bias), epsilon); },
           "x"_a, "gain"_a = nb::none(), "bias"_a = nb::none(), "epsilon"_a = 1e-5)
      .def("local_response_norm", local_response_norm, "x"_a, "size"_a, "alpha"_a = 1e-4, "beta"_a = 0.75, "bias"_a = 1.0)
      .def("normalise", [](T x, const Axes& axes, double p, double epsilon) { return normalise(x, axes_of(x, axes), p, epsilon); },
           "x"_a, "axis"_a = -1, "p"_a = 2.0, "epsilon"_a = 1e-12)
      .def("standardise", [](T x, const Axes& axes, double epsilon) { return standardise(x, axes_of(x, axes), epsilon); },
           "x"_a, "axis"_a = nb::none(), "epsilon"_a = 1e-9)
      .def("cosine_similarity", cosine_similarity, "a"_a, "b"_a, "axis"_a = -1, "epsilon"_a = 1e-8)
      .def("layer_norm", [](T x, Optional gain, Optional bias, double epsilon) { return layer_norm(x, present(gain), present(bias), epsilon); },
           "x"_a, "gain"_a = nb::none(), "bias"_a = nb::none(), "epsilon"_a = 1e-5)
      .def("rms_norm", [](T x, Optional gain, double epsilon) { return rms_norm(x, present(gain), epsilon); },
           "x"_a, "gain"_a = nb::none(), "epsilon"_a = 1e-6)
      .def("group_norm", [](T x, std::int64_t groups, Optional gain, Optional bias, double epsilon) {
             return group_norm(x, groups, present(gain), present(bias), epsilon);
           }, "x"_a, "groups"_a, "gain"_a = nb::none(), "bias"_a = nb::none(), "epsilon"_a = 1e-5);
}

Tensor any_pad(T x, int axis, const Dim& before, const Dim& after, const Operand& value, Choice mode) {
  if (const std::optional<double> number = value.number(); mode == "constant") {
    return number ? pad(x, axis, before, after, *number) : pad(x, axis, before, after, value.tensor());
  }
  return pad(x, axis, before, after, named<PadMode>(mode, {"edge", "reflect", "symmetric", "wrap"}));
}

void bind_shapes(const Ops& ops) {
  ops.def("reshape", reshape, "x"_a, "shape"_a)
      .def("transpose", transpose, "x"_a, "order"_a)
      .def("swap_axes", swap_axes, "x"_a, "first"_a, "second"_a)
      .def("move_axis", move_axis, "x"_a, "source"_a, "destination"_a)
      .def("unsqueeze", unsqueeze, "x"_a, "axis"_a)
      .def("squeeze", squeeze, "x"_a, "axis"_a)
      .def("flatten", flatten, "x"_a, "first"_a = 0, "last"_a = -1)
      .def("unflatten", unflatten, "x"_a, "axis"_a, "sizes"_a)
      .def("slice", slice, "x"_a, "axis"_a, "begin"_a, "end"_a, "step"_a = 1)
      .def("flip", flip, "x"_a, "axis"_a)
      .def("expand", expand, "x"_a, "shape"_a)
      .def("broadcast", broadcast, "tensors"_a)
      .def("meshgrid", meshgrid, "vectors"_a)
      .def("concat", concat, "parts"_a, "axis"_a)
      .def("stack", stack, "parts"_a, "axis"_a = 0)
      .def("unstack", unstack, "x"_a, "axis"_a = 0)
      .def("split", split, "x"_a, "sizes"_a, "axis"_a)
      .def("chunk", chunk, "x"_a, "count"_a, "axis"_a)
      .def("tile", tile, "x"_a, "counts"_a)
      .def("repeat", repeat, "x"_a, "count"_a, "axis"_a)
      .def("repeat_each", repeat_each, "x"_a, "counts"_a, "total"_a, "axis"_a)
      .def("roll", roll, "x"_a, "shift"_a, "axis"_a)
      .def("pad", any_pad, "x"_a, "axis"_a, "before"_a, "after"_a, "value"_a = 0.0, nb::kw_only(), "mode"_a = "constant")
      .def("dilate", dilate, "x"_a, "axis"_a, "factor"_a)
      .def("as_strided", as_strided, "x"_a, "shape"_a, "strides"_a, "offset"_a = 0)
      .def("sliding_windows", sliding_windows, "x"_a, "axis"_a, "size"_a, "step"_a = 1, "dilation"_a = 1)
      .def("pixel_shuffle", pixel_shuffle, "x"_a, "factor"_a)
      .def("pixel_unshuffle", pixel_unshuffle, "x"_a, "factor"_a)
      .def("tril", tril, "x"_a, "k"_a = 0)
      .def("triu", triu, "x"_a, "k"_a = 0)
      .def("diagonal", diagonal, "x"_a, "k"_a = 0)
      .def("trace", trace, "x"_a, "k"_a = 0)
      .def("diag", diag, "x"_a, "k"_a = 0);
}

void bind_indexing(const Ops& ops) {
  const auto mode = "mode"_a = "replace", from_end = "from_end"_a = false;
  ops.def("gather", gather, "x"_a, "indices"_a, "axis"_a = 0)
      .def("take_along", take_along, "x"_a, "indices"_a, "axis"_a)
      .def("gather_nd", gather_nd, "x"_a, "tuples"_a, "batch_axes"_a = 0, nb::kw_only(), from_end)
      .def("scatter", [](T x, T indices, const Operand& updates, int axis, Choice how, bool wraps) {
             return scatter(x, indices, updates, axis, scattering(how, wraps));
           }, "x"_a, "indices"_a, "updates"_a, "axis"_a = 0, nb::kw_only(), mode, from_end)
      .def("put_along", [](T x, T indices, const Operand& updates, int axis, Choice how, bool wraps) {
             return put_along(x, indices, updates, axis, scattering(how, wraps));
           }, "x"_a, "indices"_a, "updates"_a, "axis"_a, nb::kw_only(), mode, from_end)
      .def("scatter_nd", [](T x, T tuples, const Operand& updates, Choice how, bool wraps) {
             return scatter_nd(x, tuples, updates, scattering(how, wraps));
           }, "x"_a, "tuples"_a, "updates"_a, nb::kw_only(), mode, from_end)
      .def("wrap_indices", wrap_indices, "indices"_a, "size"_a)
      .def("slice_update", slice_update, "x"_a, "block"_a, "starts"_a)
      .def("dynamic_slice", dynamic_slice, "x"_a, "axis"_a, "start"_a, "count"_a)
      .def("dynamic_slice_update", dynamic_slice_update, "x"_a, "block"_a, "axis"_a, "start"_a)
      .def("reverse_prefixes", reverse_prefixes, "x"_a, "lengths"_a, "axis"_a)
      .def("one_hot", one_hot, "indices"_a, "depth"_a, "axis"_a = -1, "dtype"_a = "f32")
      .def("nonzero", [](T x) { const Counted y = nonzero(x); return std::tuple(y.values, y.count); },
           "x"_a, "The coordinates, padded with zeros, and their count.")
      .def("sort", sort, "x"_a, "axis"_a = -1, "descending"_a = false)
      .def("argsort", argsort, "x"_a, "axis"_a = -1, "descending"_a = false)
      .def("partition", partition, "x"_a, "kth"_a, "axis"_a = -1)
      .def("argpartition", argpartition, "x"_a, "kth"_a, "axis"_a = -1)
      .def("searchsorted", searchsorted, "sorted"_a, "values"_a, "right"_a = false)
      .def("top_k", [](T x, const Dim& k, int axis, bool largest) {
             const TopK y = top_k(x, k, axis, largest);
             return std::tuple(y.values, y.indices);
           }, "x"_a, "k"_a, "axis"_a = -1, "largest"_a = true, "The values and their indices.")
      .def("unique", [](T x, int axis, bool sorted) {
             const Unique y = unique(x, axis, sorted);
             return std::tuple(y.values, y.first, y.inverse, y.counts, y.count);
           }, "x"_a, "axis"_a = 0, "sorted"_a = true,
           "The values, their first places, the inverse, their counts, and how many there are.");
}

void bind_random(const Ops& ops) {
  const auto dtype = "dtype"_a = "f32";
  ops.def("random_key", random_key, "seed"_a)
      .def("fold_in", fold_in, "key"_a, "data"_a)
      .def("split_key", split_key, "key"_a, "count"_a = 2)
      .def("random_bits", random_bits, "key"_a, "shape"_a)
      .def("random_uniform", random_uniform, "key"_a, "shape"_a, "low"_a = 0.0, "high"_a = 1.0, dtype)
      .def("random_integers", random_integers, "key"_a, "shape"_a, "low"_a, "high"_a, "dtype"_a = "i32")
      .def("random_normal", random_normal, "key"_a, "shape"_a, dtype)
      .def("random_gumbel", random_gumbel, "key"_a, "shape"_a, dtype)
      .def("random_laplace", random_laplace, "key"_a, "shape"_a, dtype)
      .def("random_truncated_normal", random_truncated_normal, "key"_a, "shape"_a, "low"_a, "high"_a, dtype)
      .def("random_multivariate_normal", random_multivariate_normal, "key"_a, "mean"_a, "covariance"_a, "shape"_a = Shape())
      .def("random_bernoulli", random_bernoulli, "key"_a, "probabilities"_a)
      .def("random_categorical", random_categorical, "key"_a, "logits"_a, "axis"_a = -1)
      .def("random_permutation", random_permutation, "key"_a, "count"_a);
}

/// Gives `function` the fields of WindowOptions as keywords, after the arguments that `names` name.
template <typename... Given>
void windowed(const Ops& ops, const char* name, const auto& function, const auto&... names) {
  ops.def(name, [function](Given... given, Shape stride, Dims padding, Dims after, Shape dilation, bool ceil_mode) {
    return function(given..., WindowOptions{stride, padding, after, dilation, ceil_mode});
  }, names..., nb::kw_only(), "stride"_a = Shape(), "padding"_a = Shape(), "padding_after"_a = Shape(),
     "dilation"_a = Shape(), "ceil_mode"_a = false);
}

template <typename Target>
void resizing(const Ops& ops, const char* name, Tensor (*function)(T, const Target&, const ResizeOptions&), nb::arg target) {
  ops.def(name, [function](T x, const Target& to, Choice mode, Choice coordinates, Choice rounding, bool antialias,
                           bool exclude_outside, double cubic_coefficient, double extrapolation) {
    return function(x, to, {
        interpolation(mode),
        named<Coordinates>(coordinates, {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                         "tf_half_pixel_for_nn", "asymmetric", "align_corners", "tf_crop_and_resize"}),
        named<Rounding>(rounding, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
        antialias, exclude_outside, cubic_coefficient, extrapolation});
  }, "x"_a, target, "mode"_a = "linear", nb::kw_only(), "coordinates"_a = "half_pixel", "rounding"_a = "round_prefer_ceil",
     "antialias"_a = false, "exclude_outside"_a = false, "cubic_coefficient"_a = -0.75, "extrapolation"_a = 0.0);
}

/// Each is (axis, size), or (axis, size, start, end) for a crop.
using ListedAxes = std::vector<std::variant<std::tuple<int, Dim>, std::tuple<int, Dim, double, double>>>;

Tensor resize_listed(T x, const ListedAxes& listed, const ResizeOptions& options) {
  std::vector<ResizedAxis> axes;
  for (const auto& each : listed) {
    const auto [axis, size, start, end] = each.index() == 0 ? std::tuple_cat(std::get<0>(each), std::tuple(0.0, 1.0)) : std::get<1>(each);
    axes.push_back({axis, size, {}, start, end});
  }
  return resize_axes(x, axes, options);
}

void bind_images(const Ops& ops) {
  using Windows = const WindowOptions&;
  windowed<T, Shape>(ops, "max_pool", &max_pool, "x"_a, "window"_a);
  windowed<T, Shape>(ops, "max_pool_indices", &max_pool_indices, "x"_a, "window"_a);
  windowed<T, Shape, bool>(ops, "average_pool", [](T x, Shape window, bool counts, Windows options) {
    return average_pool(x, window, options, counts);
  }, "x"_a, "window"_a, "count_padding"_a = true);
  windowed<T, double, Shape>(ops, "lp_pool", &lp_pool, "x"_a, "p"_a, "window"_a);
  windowed<T, Shape>(ops, "im2col", &im2col, "x"_a, "window"_a);
  windowed<T, Dims, Shape>(ops, "col2im", &col2im, "columns"_a, "sizes"_a, "window"_a);
  resizing(ops, "resize", resize, "sizes"_a);
  resizing(ops, "rescale", rescale, "scales"_a);
  resizing(ops, "resize_axes", resize_listed, "axes"_a);
  ops.def("max_unpool", max_unpool, "x"_a, "indices"_a, "sizes"_a)
      .def("adaptive_average_pool", adaptive_average_pool, "x"_a, "sizes"_a)
      .def("adaptive_max_pool", adaptive_max_pool, "x"_a, "sizes"_a)
      .def("upsample_nearest", upsample_nearest, "x"_a, "factor"_a)
      .def("affine_grid", affine_grid, "maps"_a, "sizes"_a, "align_corners"_a = false)
      .def("grid_sample", [](T x, T grid, Choice mode, Choice padding, bool align_corners) {
             return grid_sample(x, grid, {interpolation(mode), named<GridPadding>(padding, {"zeros", "border", "reflection"}), align_corners});
           }, "x"_a, "grid"_a, "mode"_a = "linear", "padding"_a = "zeros", "align_corners"_a = false)
      .def("roi_align", [](T x, T boxes, T images, std::int64_t height, std::int64_t width, double scale, int samples, bool aligned,
                           bool takes_largest) {
             return roi_align(x, boxes, images, height, width, {scale, samples, aligned, takes_largest});
           }, "x"_a, "boxes"_a, "images"_a, "height"_a, "width"_a, nb::kw_only(), "spatial_scale"_a = 1.0, "samples"_a = 0,
           "aligned"_a = true, "takes_largest"_a = false)
      .def("non_max_suppression", [](T boxes, T scores, const Operand& iou, std::optional<double> least,
                                     std::optional<std::int64_t> most, bool centred) {
             const Counted y = non_max_suppression(boxes, scores, {iou, least, most.value_or(INT64_MAX), centred});
             return std::tuple(y.values, y.count);
           }, "boxes"_a, "scores"_a, "iou_threshold"_a = 0.5, nb::kw_only(), "score_threshold"_a = nb::none(),
           "max_per_class"_a = nb::none(), "centred"_a = false,
           "Rows of (batch, class, box), padded with zeros, and their count.");
}

Tensor attend(T queries, T keys, T values, bool causal, std::optional<std::int64_t> window, std::optional<double> scale,
              Optional key_lengths, Optional key_mask, Optional bias, Optional slots, Optional pages, Optional query_starts,
              Optional key_scales, Optional value_scales, Optional sinks) {
  if (window && !causal) throw Error(ErrorKind::invalid_argument, "a window needs causal=True");
  const Mask mask = !causal ? Mask::none : window ? Mask::sliding_window : Mask::causal;
  return attention(queries, keys, values,
                   {mask, window.value_or(0), scale, present(key_lengths), present(key_mask), present(bias), present(slots),
                    present(pages), present(query_starts), present(key_scales), present(value_scales),
                    present(sinks)});
}

void bind_layers(const Ops& ops) {
  const auto bias = "bias"_a = nb::none();
  const auto stride = "stride"_a = Shape(), padding = "padding"_a = Shape(), dilation = "dilation"_a = Shape();
  ops.def("linear", [](T x, T weight, Optional b) { return linear(x, weight, present(b)); }, "x"_a, "weight"_a, bias)
      .def("einsum", einsum, "equation"_a, "operands"_a)
      .def("tensordot", tensordot, "a"_a, "b"_a, "a_axes"_a, "b_axes"_a)
      .def("conv", [](T x, T weight, Optional b, Shape steps, Shape pads, Shape gaps, std::int64_t groups) {
             return conv(x, weight, present(b), {steps, pads, gaps, groups});
           }, "x"_a, "weight"_a, bias, nb::kw_only(), stride, padding, dilation, "groups"_a = 1)
      .def("conv_transpose", [](T x, T weight, Optional b, Shape steps, Shape pads, Shape gaps, std::int64_t groups, Shape extra) {
             return conv_transpose(x, weight, present(b), {steps, pads, gaps, groups}, extra);
           }, "x"_a, "weight"_a, bias, nb::kw_only(), stride, padding, dilation, "groups"_a = 1, "output_padding"_a = Shape())
      .def("split_heads", split_heads, "x"_a, "heads"_a)
      .def("rope", [](T x, T cos, T sin, bool adjacent) { return rope(x, cos, sin, rope_pairs(adjacent)); },
           "x"_a, "cos"_a, "sin"_a, nb::kw_only(), "adjacent"_a = false)
      .def("sinusoidal_encoding", sinusoidal_encoding, "positions"_a, "features"_a, "base"_a = 10000.0)
      .def("alibi_bias", alibi_bias, "heads"_a, "queries"_a, "keys"_a)
      .def("attention", attend, "queries"_a, "keys"_a, "values"_a, nb::kw_only(), "causal"_a = false, "window"_a = nb::none(),
           "scale"_a = nb::none(), "key_lengths"_a = nb::none(), "key_mask"_a = nb::none(), bias, "slots"_a = nb::none(),
           "pages"_a = nb::none(), "query_starts"_a = nb::none(), "key_scales"_a = nb::none(), "value_scales"_a = nb::none(),
           "sinks"_a = nb::none())
      .def("explicit_attention", [](T queries, T keys, T values, std::optional<double> scale, double softcap, Optional b, Optional sinks) {
             const AttentionSteps y = explicit_attention(queries, keys, values, {scale, softcap, present(b), present(sinks)});
             return std::tuple(y.output, y.weights);
           }, "queries"_a, "keys"_a, "values"_a, nb::kw_only(), "scale"_a = nb::none(), "softcap"_a = 0.0, bias, "sinks"_a = nb::none(),
           "The output and the weights.")
      .def("written_at", written_at, "cache"_a, "values"_a, "starts"_a, "axis"_a, "wraps"_a = false)
      .def("extend_cache", [](Optional cache, T values, T starts, const Dim& total) { return extend_cache(present(cache), values, starts, total); },
           "cache"_a.none(), "values"_a, "starts"_a, "total"_a)
      .def("cache_write", [](T cache, T values, T starts, Optional slots) { return cache_write(cache, values, starts, present(slots)); },
           "cache"_a, "values"_a, "starts"_a, "slots"_a = nb::none());
}

void bind_quantised(const Ops& ops) {
  const auto zero_point = "zero_point"_a = nb::none();
  const auto result = "result"_a = "i32";
  ops.def("quantise_affine", [](T x, T scale, Optional zero, DType dtype, int bits) { return quantise_affine(x, scale, present(zero), dtype, bits); },
          "x"_a, "scale"_a, zero_point, "dtype"_a = "u8", "bits"_a = 0)
      .def("dequantise_affine", [](T codes, T scale, Optional zero) { return dequantise_affine(codes, scale, present(zero)); },
           "codes"_a, "scale"_a, zero_point)
      .def("quantise_dynamically", [](T x) { const Quantised y = quantise_dynamically(x); return std::tuple(y.codes, y.scale, y.zero_point); },
           "x"_a, "The codes, the scale and the zero point.")
      .def("unpack_codes", unpack_codes, "packed"_a, "bits"_a)
      .def("exact_linear", exact_linear, "x"_a, "weight"_a)
      .def("integer_matmul", [](T a, T b, Optional a_zero, Optional b_zero, DType dtype) {
             return integer_matmul(a, b, present(a_zero), present(b_zero), dtype);
           }, "a"_a, "b"_a, "a_zero"_a = nb::none(), "b_zero"_a = nb::none(), result)
      .def("integer_conv", [](T x, T weight, Optional x_zero, Optional weight_zero, Shape steps, Shape pads, Shape gaps,
                              std::int64_t groups, DType dtype) {
             return integer_conv(x, weight, present(x_zero), present(weight_zero), {steps, pads, gaps, groups}, {}, dtype);
           }, "x"_a, "weight"_a, "x_zero"_a = nb::none(), "weight_zero"_a = nb::none(), nb::kw_only(), "stride"_a = Shape(),
           "padding"_a = Shape(), "dilation"_a = Shape(), "groups"_a = 1, result);
}

void bind_losses(const Ops& ops) {
  using Loss = Named<Tensor(T, T, const LossOptions&)>;
  for (const Loss& op : {Loss{"nll_loss", nll_loss}, Loss{"cross_entropy", cross_entropy}}) {
    ops.def(op.name, [op](T x, T targets, Choice how, Optional weights, std::optional<std::int64_t> ignored) {
      return op.function(x, targets, {named<LossOptions::Reduction>(how, {"mean", "sum", "none"}), present(weights), ignored});
    }, "x"_a, "targets"_a, nb::kw_only(), "reduction"_a = "mean", "class_weights"_a = nb::none(), "ignored"_a = nb::none());
  }
}

// clang-format on
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace

void bind_ops(nb::module_& module) {
  for (const auto bind : {bind_sources, bind_elementwise, bind_reductions, bind_shapes,
                          bind_indexing, bind_random, bind_images, bind_layers, bind_quantised,
                          bind_losses, bind_norms, bind_matrix_ops, bind_sequence_ops}) {
    bind({module});
  }
}

}  // namespace warploom::python
