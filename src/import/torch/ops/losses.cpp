#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

using Reduction = LossOptions::Reduction;

Reduction reduction_of(const Call& c) {
  const std::int64_t number = c.integer("reduction", 1);
  return number == 0 ? Reduction::none : number == 1 ? Reduction::mean : Reduction::sum;
}

Tensor reduced(const Call& c, const Tensor& losses) {
  if (reduction_of(c) == Reduction::none) return losses;
  const Tensor all = reshape(losses, {product(losses.dims())});
  return reduction_of(c) == Reduction::mean ? mean(all, {0}) : sum(all, {0});
}

Tensor weighted(const Call& c, const Tensor& losses) {
  return reduced(c, c.has("weight") ? losses * c.operand("weight") : losses);
}

/// [batch, classes, ...], even for one sample.
Tensor with_batch(const Tensor& scores) {
  return scores.rank() == 1 ? unsqueeze(scores, 0) : scores;
}

Tensor of_classes(const Call& c, const Tensor& log_probabilities, Reduction reduction,
                  bool is_weighted = true) {
  const Tensor targets = c.self().rank() == 1 ? reshape(c.tensor(1), {1}) : c.tensor(1);
  return nll_loss(
      log_probabilities, targets,
      {reduction, is_weighted ? c["weight"].tensor : Tensor(), c.integer("ignore_index", -100)});
}

/// With the total weight.
Tensors negative_log_likelihood(const Call& c) {
  const Tensor x = with_batch(c.operand(0));
  const bool has_total = reduction_of(c) != Reduction::none || c.self().rank() == 1;
  return {of_classes(c, x, reduction_of(c)),
          has_total ? of_classes(c, full(x.dims(), -1, x.dtype()), Reduction::sum) : full({}, 0)};
}

Tensor smoothed_cross_entropy(const Call& c) {
  const Tensor logs = log_softmax(with_batch(c.operand(0)), 1);
  const double smoothing = c.real("label_smoothing", 0);
  const Tensor terms =
      c.has("weight") ? logs * per_channel(c.operand("weight"), logs.rank()) : logs;
  if (is_float(c[1].dtype())) {
    const Tensor targets = with_batch(c.operand(1)) * (1 - smoothing) +
                           full({}, smoothing, logs.dtype()) / logs.dim(1);
    return reduced(c, -sum(terms * targets, {1}));
  }
  Tensor loss = of_classes(c, logs, reduction_of(c));
  if (smoothing == 0) return loss;
  const Reduction summing = reduction_of(c) == Reduction::none ? Reduction::none : Reduction::sum;
  Tensor spread = of_classes(c, expand(mean(terms, {1}, true), logs.dims()), summing, false);
  if (reduction_of(c) == Reduction::mean)
    spread = spread / of_classes(c, full(logs.dims(), -1, logs.dtype()), summing);
  return loss * (1 - smoothing) + spread * smoothing;
}

/// Quadratic within `limit` of zero, and beyond it linear with a slope of 1.
Tensor smooth_error(const Call& c, double limit) {
  const Tensor error = abs(c.operand(0) - c.operand(1));
  return limit == 0 ? error
                    : where(error < limit, error * error * (0.5 / limit), error - limit / 2);
}

Tensor binary_cross_entropy(const Call& c) {
  const Tensor p = c.operand(0), target = c.operand(1);
  return weighted(c, (target - 1) * maximum(log1p(-p), -100) - target * maximum(log(p), -100));
}

Tensor binary_cross_entropy_of_logits(const Call& c) {
  const Tensor x = c.operand(0), target = c.operand(1);
  return weighted(
      c, (1 - target) * x - ((c.operand("pos_weight", 1) - 1) * target + 1) * log_sigmoid(x));
}

Tensor divergence(const Call& c) {
  const Tensor x = c.operand(0), target = c.operand(1);
  return reduced(c, c.flag("log_target")
                        ? exp(target) * (target - x)
                        : where(equal(target, 0), 0, target * log(target)) - target * x);
}

}  // namespace

Operators loss_operators() {
  return {
      {"nll_loss nll_loss_nd nll_loss_forward nll_loss2d nll_loss2d_forward",
       negative_log_likelihood},
      {"cross_entropy_loss", smoothed_cross_entropy},
      {"mse_loss", [](const Call& c) { return reduced(c, square(c.operand(0) - c.operand(1))); }},
      {"l1_loss", [](const Call& c) { return reduced(c, smooth_error(c, 0)); }},
      {"smooth_l1_loss",
       [](const Call& c) { return reduced(c, smooth_error(c, c.real("beta", 1))); }},
      {"huber_loss",
       [](const Call& c) {
         return reduced(c, smooth_error(c, c.real("delta", 1)) * c.real("delta", 1));
       }},
      {"binary_cross_entropy", binary_cross_entropy},
      {"binary_cross_entropy_with_logits", binary_cross_entropy_of_logits},
      {"kl_div", divergence},
  };
}

}  // namespace warploom::torch
