#include "backends/cuda/surroundings.h"

#include "backends/cuda/attention_job.h"
#include "backends/cuda/few_rows.h"

namespace warploom::cuda {

using namespace compile;

Surroundings::Surroundings(const Gpu& gpu, const Program& program)
    : gpu(gpu), program(program), uses_(uses_of(program)) {
  const auto streams = [&](int step) {
    const auto* attention = std::get_if<AttentionKernel>(&program.steps[step]);
    return attention != nullptr && has_few_queries(*attention) && !program.is_on_host(step);
  };
  while (settling_step_ < std::ssize(program.steps) && !streams(settling_step_)) ++settling_step_;
}

const View* Surroundings::next_weights(const MatmulKernel& matmul) const {
  bool is_past = false;
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    const auto* other = std::get_if<MatmulKernel>(&program.steps[step]);
    if (other != nullptr && is_past) {
      return is_plain_quantised(other->rhs) && !other->choices && !program.is_on_host(step)
                 ? &other->rhs
                 : nullptr;
    }
    is_past = is_past || other == &matmul;
  }
  return nullptr;
}

bool Surroundings::has_fixed_places(const AttentionKernel& attention) const {
  const auto is_ready = [&](const std::optional<View>& view) { return !view || is_fixed(*view); };
  return is_ready(attention.key_lengths) && is_ready(attention.pages) &&
         is_ready(attention.query_starts);
}

bool Surroundings::is_settled(const View& view) const {
  return is_fixed(view) || uses_[view.storage].writers.back() < settling_step_;
}

}  // namespace warploom::cuda
