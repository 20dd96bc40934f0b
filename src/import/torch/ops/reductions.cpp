#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

using Reducer = Tensor (*)(const Tensor&, const std::vector<int>&, bool);

/// The first argument, in the type that the call asks for, if it asks for one.
Tensor terms_of(const Call& c) {
  const Tensor x = c.vector();
  return c.has("dtype") || is_float(c.dtype()) ? cast(x, c.dtype()) : x;
}

template <Reducer reduce>
Tensor reduce_with(const Call& c) {
  return reduce(terms_of(c), c.axes("dim"), c.flag("keepdim"));
}

/// Booleans have no order in the op library.
Tensor ordered(const Tensor& x) { return x.dtype() == DType::boolean ? cast(x, DType::i32) : x; }

template <Reducer reduce>
Tensor extreme(const Call& c) {
  return reduce(ordered(c.vector()), c.axes("dim"), c.flag("keepdim"));
}

template <Reducer reduce>
Tensor truth(const Call& c) {
  const bool has_no_axes = c.has("dim") && c.sizes("dim").empty();
  return has_no_axes ? cast(c.self(), DType::boolean)
                     : reduce(c.vector(), c.axes("dim"), c.flag("keepdim"));
}

template <Tensor (*find)(const Tensor&, int, bool)>
Tensor position(const Call& c) {
  const Tensor x = ordered(c.vector());
  return c.has("dim") ? find(x, c.axis("dim"), c.flag("keepdim")) : find(flatten(x), 0, false);
}

Tensor nan_as_zero(const Tensor& x) { return is_float(x.dtype()) ? where(isnan(x), 0, x) : x; }

Tensor mean_without_nan(const Call& c) {
  const Tensor x = widened(terms_of(c));
  const std::vector<int> axes = c.axes("dim");
  return sum(nan_as_zero(x), axes, c.flag("keepdim")) / sum(equal(x, x), axes, c.flag("keepdim"));
}

/// The variance, and the mean.
Tensors moments(const Call& c) {
  const Tensor x = widened(c.vector());
  const std::vector<int> axes = c.axes("dim");
  const double correction = c.real("correction", c.flag("unbiased", true) ? 1 : 0);
  Tensor spread = variance(x, axes, c.flag("keepdim"));
  if (correction != 0) {
    Dim count = 1;
    for (const int axis : axes) count *= x.dim(axis);
    const Tensor n = scalar(count, x.dtype());
    spread = spread * n / maximum(n - correction, 0);
  }
  return {spread, mean(x, axes, c.flag("keepdim"))};
}

Tensors deviation_and_mean(const Call& c) {
  const Tensors both = moments(c);
  return {sqrt(both[0]), both[1]};
}

Tensor norm_of_vectors(const Call& c) {
  const double p = c.has("p") ? c.real("p") : c.real("ord", 2);
  return vector_norm(widened(terms_of(c)), c.axes("dim"), c.flag("keepdim"), p);
}

Tensor norm_of_matrices(const Call& c) {
  using enum MatrixNorm;
  const std::vector<int> axes =
      c.has("dim") ? c.axes("dim") : std::vector{c.vector().rank() - 2, c.vector().rank() - 1};
  require(axes.size() == 2, "needs two axes");
  const std::map<double, MatrixNorm> orders{{1, max_column},     {-1, min_column},
                                            {2, max_singular},   {-2, min_singular},
                                            {infinity, max_row}, {-infinity, min_row}};
  const std::optional<double> order = c["ord"].known();
  require(!order || orders.contains(*order), "there is no norm of matrices with that order");
  if (always_equal(product(c.vector().dims()), 0)) return sum(terms_of(c), axes, c.flag("keepdim"));
  const Tensor rows = move_axis(widened(terms_of(c)), axes[0], -1);
  const Tensor y = matrix_norm(move_axis(rows, axes[1] - (axes[1] > axes[0] ? 1 : 0), -1),
                               order                    ? orders.at(*order)
                               : c.text("ord") == "nuc" ? nuclear
                                                        : frobenius);
  return c.flag("keepdim")
             ? reshape(y, with_size(with_size(c.self().dims(), axes[0], 1), axes[1], 1))
             : y;
}

Tensor norm_of_either(const Call& c) {
  return c.has("ord") && c.axes("dim").size() == 2 ? norm_of_matrices(c) : norm_of_vectors(c);
}

template <Tensor (*scan)(const Tensor&, int, CumulativeOptions)>
Tensor running(const Call& c) {
  return scan(terms_of(c), c.axis(1), {});
}

/// With the position of the last element that equals each.
template <Tensor (*scan)(const Tensor&, int, CumulativeOptions)>
Tensors running_extreme(const Call& c) {
  const int axis = c.axis(1);
  const Tensor x = move_axis(ordered(c.vector()), axis, -1), best = scan(x, -1, {});
  const Tensor places =
      where(logical_or(equal(x, best), not_equal(x, x)), arange(x.dim(-1), DType::i64), 0);
  return {move_axis(best, -1, axis), move_axis(cummax(places, -1), -1, axis)};
}

Tensor differences(const Call& c) {
  const int axis = c.axis("dim", -1);
  const std::int64_t order = c.integer("n", 1);
  require(order >= 0 && order <= 1024, "the order {} is out of range", order);
  if (order == 0) return c.self();
  Tensors parts;
  for (const Key key : {Key("prepend"), Key(0), Key("append")}) {
    if (c.has(key)) parts.push_back(c.operand(key));
  }
  Tensor x = concat(parts, axis);
  for (std::int64_t i = 0; i < order && !always_equal(x.dim(axis), 0); ++i) {
    x = cast(diff(cast(x, working_type(c.dtype())), axis), c.dtype());
  }
  return x;
}

}  // namespace

Operators reduction_operators() {
  return {
      {"sum sum.dim_IntList", reduce_with<sum>},
      {"mean mean.dim", reduce_with<mean>},
      {"prod prod.dim_int", reduce_with<prod>},
      {"logsumexp", reduce_with<logsumexp>},
      {"nansum",
       [](const Call& c) {
         return sum(cast(nan_as_zero(c.vector()), c.dtype()), c.axes("dim"), c.flag("keepdim"));
       }},
      {"nanmean", mean_without_nan},
      {"count_nonzero count_nonzero.dim_IntList",
       [](const Call& c) { return count_nonzero(c.vector(), c.axes("dim")); }},
      {"all all.dim all.dims", truth<all>},
      {"any any.dim any.dims", truth<any>},
      {"max amax", extreme<max>},
      {"min amin", extreme<min>},
      {"argmax", position<argmax>},
      {"argmin", position<argmin>},
      {"max.dim", [](const Call& c) { return Tensors{extreme<max>(c), position<argmax>(c)}; }},
      {"min.dim", [](const Call& c) { return Tensors{extreme<min>(c), position<argmin>(c)}; }},
      {"aminmax", [](const Call& c) { return Tensors{extreme<min>(c), extreme<max>(c)}; }},
      {"var var.dim var.correction var_mean var_mean.dim var_mean.correction", moments},
      {"std std.dim std.correction std_mean std_mean.dim std_mean.correction", deviation_and_mean},
      {"linalg_vector_norm norm.Scalar norm.ScalarOpt_dim frobenius_norm.dim", norm_of_vectors},
      {"linalg_norm linalg_norm.ord_str", norm_of_either},
      {"linalg_matrix_norm linalg_matrix_norm.str_ord", norm_of_matrices},
      {"cumsum", running<cumsum>},
      {"cumprod", running<cumprod>},
      {"logcumsumexp", running<logcumsumexp>},
      {"cummax", running_extreme<cummax>},
      {"cummin", running_extreme<cummin>},
      {"diff", differences},
  };
}

}  // namespace warploom::torch
