#include "generate/logit_rule.h"

#include <limits>

namespace warploom::generate {

void LogitEdits::start_step(std::int64_t rows) {
  rows_ = rows;
  edits_.clear();
  masks_.clear();
}

void LogitEdits::start_row(std::int32_t row) { row_ = row; }

// `places_` is never cleared: an entry counts only if the edit that it names agrees.
LogitEdits::Edit& LogitEdits::at(TokenId token) {
  if (token < 0 || token >= std::ssize(places_)) return ignored_;
  std::uint32_t& place = places_[token];
  if (place >= edits_.size() || edits_[place].row != row_ || edits_[place].token != token) {
    place = static_cast<std::uint32_t>(edits_.size());
    edits_.push_back({row_, token});
  }
  return edits_[place];
}

void LogitEdits::ban(TokenId token) { at(token).shift = -std::numeric_limits<float>::infinity(); }

void LogitEdits::allow_only(std::span<const std::uint32_t> bits) {
  masks_.resize(rows_ * mask_words_, ~0U);
  const std::span mask = std::span(masks_).subspan(row_ * mask_words_, mask_words_);
  for (std::size_t i = 0; i < mask.size(); ++i) mask[i] &= i < bits.size() ? bits[i] : 0;
}

}  // namespace warploom::generate
