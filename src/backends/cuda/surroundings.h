#pragma once

#include <vector>

#include "backends/cuda/driver.h"

namespace warploom::cuda {

/// What a generator knows besides its own step.
class Surroundings {
 public:
  Surroundings(const Gpu& gpu, const compile::Program& program);

  /// The quantised weights of the next matmul after `matmul`, which is one of the steps, if any.
  const compile::View* next_weights(const compile::MatmulKernel& matmul) const;

  /// No step writes it, so it can be read while earlier steps still run.
  bool is_fixed(const compile::View& view) const { return uses_[view.storage].writers.empty(); }

  /// The first attention never starts early. So every attention can read what only steps before
  /// that one write, such as the lengths of its keys, as if it were fixed.
  bool is_settled(const compile::View& view) const;
  bool is_first(const compile::AttentionKernel& attention) const;

  const Gpu& gpu;
  const compile::Program& program;

 private:
  std::vector<compile::Uses> uses_;
  int first_attention_ = 0;
};

}  // namespace warploom::cuda
