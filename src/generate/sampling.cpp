#include "generate/sampling.h"

#include "base/check_range.h"

namespace warploom::generate {

void Sampling::check() const {
  check_range("the temperature", temperature, 0, 100);
  check_range("top-p", top_p, 0, 1);
  check_range("min-p", min_p, 0, 1);
  check_range("the number of logprobs", logprobs.value_or(0), 0, most_logprobs);
  if (top_k < -1) reject("top-k must be a count, or 0 or -1 for no limit, not {}", top_k);
}

}  // namespace warploom::generate
