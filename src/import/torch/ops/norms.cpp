#include <algorithm>

#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

/// A gain, a bias or a statistic, as a vector in the working type.
Tensor parameter(const Call& c, Key key) { return c.has(key) ? flatten(c.operand(key)) : Tensor(); }

/// The mean and the reciprocal of the deviation, along the last axis.
Tensors statistics(const Tensor& rows, double epsilon, const Dims& shape) {
  const Tensor x = widened(rows);
  return {reshape(mean(x, {-1}), shape), reshape(rsqrt(variance(x, {-1}) + epsilon), shape)};
}

/// The input, with the axes that are normalised as one.
Tensor rows_of(const Call& c) {
  const auto count = static_cast<int>(c.sizes("normalized_shape").size());
  require(count > 0, "needs an axis to normalise");
  return flatten(c.converted(0), -count);
}

Dims shape_of_statistics(const Call& c, const Tensor& rows) {
  return sub_shape(rows.dims(), 0, -1) + Dims(c.self().rank() - rows.rank() + 1, 1);
}

Tensors normalised_layer(const Call& c) {
  const Tensor rows = rows_of(c);
  const double epsilon = c.real("eps", 1e-5);
  Tensors results{reshape(layer_norm(rows, parameter(c, "weight"), parameter(c, "bias"), epsilon),
                          c.self().dims())};
  if (c.result_count() > 1)
    std::ranges::copy(statistics(rows, epsilon, shape_of_statistics(c, rows)),
                      std::back_inserter(results));
  return results;
}

Tensors normalised_by_rms(const Call& c) {
  const Tensor rows = rows_of(c);
  const double epsilon = c.real("eps", c.dtype() == DType::f64 ? 0x1p-52 : 0x1p-23);
  return {
      reshape(rms_norm(rows, parameter(c, "weight"), epsilon), c.self().dims()),
      reshape(rsqrt(mean(square(widened(rows)), {-1}) + epsilon), shape_of_statistics(c, rows))};
}

Tensors normalised_groups(const Call& c) {
  const Tensor x = c.converted(0);
  const std::int64_t groups = c.integer(c.has("group") ? "group" : "num_groups");
  const double epsilon = c.real("eps", 1e-5);
  const Tensor y = group_norm(x.rank() == 2 ? unsqueeze(x, 2) : x, groups, parameter(c, "weight"),
                              parameter(c, "bias"), epsilon);
  const Tensor rows =
      reshape(x, {x.dim(0), groups, product(sub_shape(x.dims(), 1, x.rank())) / groups});
  const Tensors more = statistics(rows, epsilon, {x.dim(0), groups});
  return {reshape(y, x.dims()), more[0], more[1]};
}

/// Moves the running statistics towards those of `rows` [..., channels, elements], and gives them.
Tensors running_statistics(const Call& c, const Tensor& rows) {
  if (!c.has("running_mean")) return {};
  const double momentum = c.real("momentum");
  const auto moved = [&](Key key, const Tensor& seen) {
    return parameter(c, key) * (1 - momentum) +
           (seen.rank() == 2 ? mean(seen, {0}) : seen) * momentum;
  };
  return {moved("running_mean", mean(rows, {-1})),
          moved("running_var", variance(rows, {-1}, false, 1))};
}

void write_statistics(const Call& c, const Tensors& running) {
  if (running.empty()) return;
  c.write("running_mean", running[0]);
  c.write("running_var", running[1]);
}

Tensor by_running_statistics(const Call& c) {
  return batch_norm(c.converted(0), flatten(c.operand("running_mean")),
                    flatten(c.operand("running_var")), parameter(c, "weight"), parameter(c, "bias"),
                    c.real("eps"));
}

Tensors normalised_batch(const Call& c) {
  if (c.result_count() == 1 && always_equal(product(c.self().dims()), 0)) return {c.self()};
  if (!c.flag("training")) return {by_running_statistics(c)};
  const Tensor x = c.converted(0), rows = flatten(swap_axes(widened(x), 0, 1), 1);
  const Tensors own = statistics(rows, c.real("eps"), {rows.dim(0)}),
                running = running_statistics(c, rows);
  Tensors results{batch_norm(x, own[0], variance(rows, {-1}), parameter(c, "weight"),
                             parameter(c, "bias"), c.real("eps")),
                  own[0], own[1]};
  if (c.node().target.ends_with("_functional")) {
    results.insert(results.end(), running.begin(), running.end());
  } else {
    write_statistics(c, running);
  }
  return results;
}

Tensor normalised_instances(const Call& c) {
  if (!c.flag("use_input_stats")) return by_running_statistics(c);
  write_statistics(c, running_statistics(c, flatten(widened(c.self()), 2)));
  return instance_norm(c.converted(0), parameter(c, "weight"), parameter(c, "bias"), c.real("eps"));
}

/// Over all axes but one, or with -1, over all.
Tensor norm_around(const Tensor& x, std::int64_t spared, double p = 2) {
  std::vector<int> axes = ir::identity_order(x.rank());
  if (spared != -1) std::erase(axes, spared < 0 ? spared + x.rank() : spared);
  return vector_norm(x, axes, spared != -1, p);
}

Tensors normalised_weight(const Call& c) {
  const Tensor norm = norm_around(c.operand(0), c.integer("dim", 0));
  return {c.operand(0) * (c.operand(1) / norm), norm};
}

}  // namespace

Operators norm_operators() {
  return {
      {"layer_norm native_layer_norm", normalised_layer},
      {"rms_norm _fused_rms_norm", normalised_by_rms},
      {"group_norm native_group_norm", normalised_groups},
      {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit.no_stats "
       "_native_batch_norm_legit_no_training _native_batch_norm_legit_functional "
       "_batch_norm_no_update cudnn_batch_norm",
       normalised_batch},
      {"instance_norm", normalised_instances},
      {"_weight_norm _weight_norm_interface", normalised_weight},
      {"norm_except_dim",
       [](const Call& c) {
         return norm_around(c.operand(0), c.integer("dim", 0), c.real("pow", 2));
       }},
  };
}

}  // namespace warploom::torch
