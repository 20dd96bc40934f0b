#include "models/whisper/rules.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "models/common/logit_math.h"

namespace warploom::whisper {
namespace {

constexpr float forbidden = -std::numeric_limits<float>::infinity();

}  // namespace

void require_finite(std::span<const float> logits) {
  if (!all_finite(logits)) {
    fail(ErrorKind::bad_data,
         "the model gave logits that are not finite: its weights are damaged, or its values "
         "overflow this precision; try bf16 or f32");
  }
}

/// The end of the transcript counts as text.
Rules::Range Rules::allowed_text() const {
  const TokenId end = vocabulary_->end;
  switch (place_) {
    case Place::beginning: return {};
    case Place::after_end: return {end, end + 1};
    default: return {0, end + 1};
  }
}

Rules::Range Rules::allowed_timestamps() const {
  const Vocabulary& v = *vocabulary_;
  const TokenId first = v.first_timestamp();
  const TokenId end = first + v.timestamps;
  switch (place_) {
    case Place::beginning: return {first, std::min(end, first + v.max_initial_timestamp + 1)};
    case Place::in_text: return {last_timestamp_ + 1, end};
    case Place::after_end: return {last_timestamp_, end};
    default: return {v.end + 1, v.end + 1};
  }
}

Choices Rules::apply(std::span<float> logits) const {
  require_finite(logits);
  for (const TokenId token : vocabulary_->suppressed) logits[token] = forbidden;
  if (first_token_) {
    for (const TokenId token : vocabulary_->suppressed_at_start) logits[token] = forbidden;
  }
  const auto of = [&](Range range) { return logits.subspan(range.begin, range.end - range.begin); };
  const Range text = allowed_text();
  const Range times = allowed_timestamps();
  const float text_peak = max_of(of(text));
  const float times_peak = max_of(of(times));
  const float times_total = log_sum_exp(of(times), times_peak);

  // The chance that a segment ends is spread over neighbouring timestamps, so their sum competes.
  if (times_total > text_peak) return {times.begin, of(times), times_peak, times_total};
  if (text_peak == forbidden) {
    fail(ErrorKind::bad_data, "the model's 'suppress_tokens' leave no token to choose");
  }

  std::ranges::fill(of({text.end, times.begin}), forbidden);
  const float total = sum_exp(of(text), text_peak) + std::exp(times_total - text_peak);
  return {text.begin, of({text.begin, times.end}), text_peak, text_peak + std::log(total)};
}

void Rules::accept(TokenId token) {
  first_token_ = false;
  if (place_ == Place::untimed) return;
  if (vocabulary_->is_timestamp(token)) {
    place_ = place_ == Place::in_text ? Place::after_end : Place::after_start;
    last_timestamp_ = token;
  } else {
    place_ = Place::in_text;
  }
}

}  // namespace warploom::whisper
