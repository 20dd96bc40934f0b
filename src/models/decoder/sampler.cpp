#include "models/decoder/sampler.h"

#include <algorithm>
#include <cmath>

#include "base/check_range.h"
#include "models/common/logit_math.h"
#include "models/common/sampling.h"

namespace warploom::decoder {

Sampler::Sampler(const Sampling& sampling, std::int64_t vocabulary, std::uint64_t seed,
                 TokenBans bans)
    : sampling_(sampling), bans_(std::move(bans)), random_(seed) {
  check_range("the temperature", sampling.temperature, 0, 100);
  check_range("top-p", sampling.top_p, 0, 1);
  check_range("min-p", sampling.min_p, 0, 1);
  check_range("the repetition penalty", sampling.repetition_penalty, 0.01, 100);
  if (sampling.top_k < -1) {
    reject("top-k must be a count, or 0 or -1 for no limit, not {}", sampling.top_k);
  }
  if (sampling.temperature > 0 && sampling.top_k > 0 && sampling.top_k < vocabulary) {
    best_.resize(sampling.top_k);
    best_logits_.resize(sampling.top_k);
  }
  if (sampling.repetition_penalty != 1) is_penalised_.resize(vocabulary);
  if (sampling.cutoffs.any()) distribution_.reserve(vocabulary);
}

void Sampler::remember(TokenId token) {
  if (needs_history()) history_.push_back(token);
}

void Sampler::penalise(std::span<float> logits) {
  std::span<const TokenId> counted = history_;
  if (const auto window = sampling_.penalty_window; window >= 0 && window < std::ssize(counted)) {
    counted = counted.last(window);
  }
  const auto penalty = static_cast<float>(sampling_.repetition_penalty);
  for (const TokenId token : counted) {
    if (is_penalised_[token]) continue;
    is_penalised_[token] = true;
    logits[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  }
  for (const TokenId token : counted) is_penalised_[token] = false;
}

TokenId Sampler::draw(std::span<const float> logits) {
  if (sampling_.temperature > 0 && sampling_.cutoffs.any()) {
    distribution_.assign(logits, sampling_.temperature);
    distribution_.narrow(sampling_.top_p, sampling_.min_p, sampling_.cutoffs);
    return distribution_.draw(random_);
  }
  return sample(logits, max_of(logits), sampling_.temperature, random_, sampling_.top_p,
                sampling_.min_p);
}

TokenId Sampler::choose(std::span<float> logits) {
  if (!is_penalised_.empty()) penalise(logits);
  if (bans_.apply_after(made_)) {
    bans_.apply(history_, made_, logits);
    if (std::isinf(max_of(logits))) reject("the settings of generation rule out every token");
  }
  TokenId token = 0;
  if (best_.empty()) {
    token = draw(logits);
  } else {
    const auto best = most_likely(logits, best_);
    std::ranges::transform(best, best_logits_.begin(), [&](TokenId id) { return logits[id]; });
    token = best[draw(std::span(best_logits_).first(best.size()))];
  }
  ++made_;
  remember(token);
  return token;
}

}  // namespace warploom::decoder
