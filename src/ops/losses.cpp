#include "warploom/ops/losses.h"

#include "ir/rules.h"
#include "warploom/ops/activations.h"

namespace warploom {

using namespace ir;

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets,
                const LossOptions& options) {
  const Tensor x = widened(log_probabilities);
  if (x.rank() < 2 || targets.rank() != x.rank() - 1 || !is_integer(targets.dtype())) {
    reject("nll_loss: needs scores [batch, classes, ...] and integer targets [batch, ...]{}",
           describe_operands(std::vector{x, targets}));
  }
  const Tensor counts = options.ignored ? not_equal(cast(targets, DType::i64), *options.ignored)
                                        : full(targets.dims(), 1, DType::boolean);
  const Tensor classes = where(counts, targets, 0);
  const Tensor weights = options.class_weights ? gather(widened(options.class_weights), classes)
                                               : full(targets.dims(), 1, x.dtype());
  const Tensor chosen = reshape(take_along(x, unsqueeze(classes, 1), 1), targets.dims());
  Tensor loss = where(counts, -chosen * weights, 0);

  const std::vector<int> all = identity_order(loss.rank());
  if (options.reduction != LossOptions::Reduction::none) loss = sum(loss, all);
  if (options.reduction == LossOptions::Reduction::mean) {
    loss = loss / sum(where(counts, weights, 0), all);
  }
  return cast(loss, log_probabilities.dtype());
}

Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const LossOptions& options) {
  return cast(nll_loss(log_softmax(widened(logits), 1), targets, options), logits.dtype());
}

}  // namespace warploom
