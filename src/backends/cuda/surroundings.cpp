#include "backends/cuda/surroundings.h"

#include <algorithm>

#include "backends/cuda/few_rows.h"

namespace warploom::cuda {

using namespace compile;

Surroundings::Surroundings(const Gpu& gpu, const Program& program)
    : gpu(gpu), program(program), uses_(uses_of(program)) {
  const auto first = std::ranges::find_if(
      program.steps, [](const Kernel& step) { return std::holds_alternative<AttentionKernel>(step); });
  first_attention_ = static_cast<int>(first - program.steps.begin());
}

const View* Surroundings::next_weights(const MatmulKernel& matmul) const {
  bool is_past = false;
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    const auto* other = std::get_if<MatmulKernel>(&program.steps[step]);
    if (other != nullptr && is_past) {
      return is_whole_blocks(other->rhs) && !program.is_on_host(step) ? &other->rhs : nullptr;
    }
    is_past = is_past || other == &matmul;
  }
  return nullptr;
}

bool Surroundings::is_settled(const View& view) const {
  return is_fixed(view) || uses_[view.storage].writers.back() < first_attention_;
}

bool Surroundings::is_first(const AttentionKernel& attention) const {
  return std::get_if<AttentionKernel>(&program.steps[first_attention_]) == &attention;
}

}  // namespace warploom::cuda
