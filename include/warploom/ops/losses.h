#pragma once

// Losses of classifiers. Scores are [batch, classes, ...], and targets are integers [batch, ...].

#include "warploom/ops.h"

namespace warploom {

struct LossOptions {
  enum class Reduction { mean, sum, none };

  Reduction reduction = Reduction::mean;  ///< The mean is weighted.
  Tensor class_weights;                   ///< [classes]
  std::optional<std::int64_t> ignored;    ///< A target whose loss and weight are zero.
};

/// Minus the log-probability of each target.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets,
                const LossOptions& options = {});

/// The same, after a softmax over the classes.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const LossOptions& options = {});

}  // namespace warploom
