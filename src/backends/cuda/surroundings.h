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
  /// The same for the lengths, pages and starts of an attention's rows.
  bool has_fixed_places(const compile::AttentionKernel& attention) const;

  /// The first attention of few queries is the settling step, which never starts early. So all of
  /// those can read what is written only before it, such as the lengths of their keys, as if it
  /// were fixed.
  bool is_settled(const compile::View& view) const;
  bool is_settling(const compile::Kernel& step) const {
    return &step - program.steps.data() == settling_step_;
  }

  const Gpu& gpu;
  const compile::Program& program;

 private:
  std::vector<compile::Uses> uses_;
  int settling_step_ = 0;
};

}  // namespace warploom::cuda
