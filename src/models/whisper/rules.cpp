#include "models/whisper/rules.h"

#include <algorithm>

namespace warploom::whisper {

/// The end of the transcript counts as text.
AllowedText Rules::allowed_text() const {
  switch (place_) {
    case Place::beginning: return AllowedText::none;
    case Place::after_end: return AllowedText::end;
    default: return first_token_ ? AllowedText::opening : AllowedText::any;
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
    default: return {};
  }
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
