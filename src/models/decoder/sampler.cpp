#include "models/decoder/sampler.h"

#include <algorithm>

#include "base/check_range.h"
#include "models/common/logit_math.h"
#include "models/common/sampling.h"

namespace warploom::decoder {

Sampler::Sampler(const Sampling& sampling, std::int64_t vocabulary, std::uint64_t seed)
    : sampling_(sampling), random_(seed) {
  check_range("the temperature", sampling.temperature, 0, 100);
  check_range("top-p", sampling.top_p, 0, 1);
  check_range("the repetition penalty", sampling.repetition_penalty, 0.01, 100);
  if (sampling.top_k < 0) reject("top-k must be 0, for no limit, or more, not {}", sampling.top_k);
  if (sampling.temperature > 0 && sampling.top_k < vocabulary) {
    best_.resize(sampling.top_k);
    best_logits_.resize(sampling.top_k);
  }
  if (sampling.repetition_penalty != 1) {
    is_seen_.resize(vocabulary);
    seen_.reserve(vocabulary);
  }
}

void Sampler::remember(TokenId token) {
  if (is_seen_.empty() || is_seen_[token]) return;
  is_seen_[token] = true;
  seen_.push_back(token);
}

TokenId Sampler::draw(std::span<const float> logits) {
  return sample(logits, max_of(logits), sampling_.temperature, random_, sampling_.top_p);
}

TokenId Sampler::choose(std::span<float> logits) {
  const auto penalty = static_cast<float>(sampling_.repetition_penalty);
  for (const TokenId token : seen_) {
    logits[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  }
  TokenId token = 0;
  if (best_.empty()) {
    token = draw(logits);
  } else {
    const auto best = most_likely(logits, best_);
    std::ranges::transform(best, best_logits_.begin(), [&](TokenId id) { return logits[id]; });
    token = best[draw(std::span(best_logits_).first(best.size()))];
  }
  remember(token);
  return token;
}

}  // namespace warploom::decoder
