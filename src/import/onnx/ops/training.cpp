// Losses, and the steps of optimisers.

#include "import/onnx/operators.h"
#include "warploom/ops/activations.h"
#include "warploom/ops/losses.h"

namespace warploom::onnx {
namespace {

LossOptions loss_options(const Call& call) {
  using enum LossOptions::Reduction;
  const std::string_view name = call.choice("reduction", {"mean", "sum", "none"});
  return {name == "none"  ? none
          : name == "sum" ? sum
                          : mean,
          call.optional(2),
          call.has("ignore_index") ? std::optional(call.integer("ignore_index")) : std::nullopt};
}

Values softmax_loss(const Call& call) {
  return {cross_entropy(call[0], call[1], loss_options(call)), log_softmax(call[0], 1)};
}

/// What an optimiser knows of one weight.
struct Step {
  Tensor rate, count;
  Tensor weight, gradient;  ///< The gradient includes that of the penalty on the weight.
  std::vector<Tensor> moments;
};

/// The inputs are the rate and the count of steps, then all weights, all gradients, and all of each
/// moment. The outputs are the new weights and moments, as `update` gives them for each weight.
template <typename Update>
Values optimise(const Call& call, std::size_t moments, const Update& update) {
  const std::size_t kinds = 2 + moments, given = call.inputs.size();
  require(given > 2 && (given - 2) % kinds == 0, "needs {} inputs for each weight", kinds);
  const std::size_t weights = (given - 2) / kinds;
  Values results((1 + moments) * weights);
  for (std::size_t i = 0; i < weights; ++i) {
    const auto input = [&](std::size_t kind) { return call[2 + kind * weights + i]; };
    Step step{call[0], cast(call[1], DType::f64), input(0),
              input(1) + call.number("norm_coefficient", 0) * input(0)};
    for (std::size_t kind = 2; kind < kinds; ++kind) step.moments.push_back(input(kind));
    const std::vector<Tensor> next = update(step);
    for (std::size_t kind = 0; kind < next.size(); ++kind) {
      results[kind * weights + i] = cast(next[kind], step.weight.dtype());
    }
  }
  return results;
}

Values adagrad(const Call& call) {
  return optimise(call, 1, [&](const Step& step) {
    const Tensor rate = step.rate / (1 + step.count * call.number("decay_factor", 0));
    const Tensor squares = step.moments[0] + step.gradient * step.gradient;
    const Tensor divisor = sqrt(squares) + call.number("epsilon", 1e-6);
    return std::vector{step.weight - rate * step.gradient / divisor, squares};
  });
}

Values adam(const Call& call) {
  // ONNX's specification has 1e-6 for the default, and its test of it 1e-2.
  if (!call.has("epsilon")) refuse("leaving out epsilon");
  const double alpha = call.number("alpha", 0.9), beta = call.number("beta", 0.999);
  return optimise(call, 2, [&](const Step& step) {
    const Tensor average = alpha * step.moments[0] + (1 - alpha) * step.gradient;
    const Tensor squares = beta * step.moments[1] + (1 - beta) * step.gradient * step.gradient;
    const Tensor correction = sqrt(1 - pow(beta, step.count)) / (1 - pow(alpha, step.count));
    const Tensor rate = step.rate * where(step.count > 0, correction, 1);
    const Tensor moved =
        step.weight - rate * average / (sqrt(squares) + call.number("epsilon", 1e-6));
    return std::vector{moved * (1 - call.number("norm_coefficient_post", 0)), average, squares};
  });
}

Values momentum(const Call& call) {
  const double alpha = call.number("alpha", 0);
  const bool looks_ahead = call.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return optimise(call, 1, [&](const Step& step) {
    const Tensor velocity =
        alpha * step.moments[0] + where(step.count > 0, call.number("beta", 1), 1) * step.gradient;
    const Tensor direction = looks_ahead ? step.gradient + alpha * velocity : velocity;
    return std::vector{step.weight - step.rate * direction, velocity};
  });
}

}  // namespace

Operators training_operators() {
  return {
      {"NegativeLogLikelihoodLoss",
       [](const Call& c) { return nll_loss(c[0], c[1], loss_options(c)); },
       "ignore_index reduction"},
      {"SoftmaxCrossEntropyLoss", softmax_loss, "ignore_index reduction"},
      {"ai.onnx.preview.training.Adagrad", adagrad, "decay_factor epsilon norm_coefficient"},
      {"ai.onnx.preview.training.Adam", adam,
       "alpha beta epsilon norm_coefficient norm_coefficient_post"},
      {"ai.onnx.preview.training.Momentum", momentum, "alpha beta mode norm_coefficient"},
  };
}

}  // namespace warploom::onnx
