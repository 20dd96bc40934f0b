#include "models/whisper/search.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "models/whisper/rules.h"

namespace warploom::whisper {
namespace {

void check(const Choices& choices) {
  if (choices.log_total == forbidden) {
    fail(ErrorKind::bad_data, "the model's 'suppress_tokens' leave no token to choose");
  }
  require_finite(choices.log_total);
}

Beam extend(Beam beam, std::size_t row, const Choices& choices, std::size_t rank) {
  beam.token = choices.tokens[rank];
  beam.parent = static_cast<std::int32_t>(row);
  beam.rules.accept(beam.token);
  beam.token_logprob = choices.logits[rank] - choices.log_total;
  beam.logprob += beam.token_logprob;
  beam.score += choices.logits[rank] - choices.log_total_of_all;
  return beam;
}

/// Takes the first choice, which is the likeliest token or a sample.
class SingleSearch final : public Search {
 public:
  SingleSearch(const Vocabulary& vocabulary, const SearchOptions& options)
      : end_(vocabulary.end),
        max_tokens_(options.max_tokens),
        beam_{Rules(vocabulary, options.timestamps), options.last_of_prompt} {
    result_.tokens.reserve(max_tokens_);
    result_.logprobs.reserve(max_tokens_);
  }

  void advance(std::span<const Choices> choices) override {
    check(choices.front());
    beam_ = extend(beam_, 0, choices.front(), 0);
    result_.logprob = beam_.logprob;
    if (beam_.token == end_) return;
    result_.tokens.push_back(beam_.token);
    result_.logprobs.push_back(beam_.token_logprob);
  }

  std::span<const Beam> beams() const override {
    if (beam_.token == end_ || result_.tokens.size() >= max_tokens_) return {};
    return {&beam_, 1};
  }
  const Hypothesis& best() const override { return result_; }

 private:
  TokenId end_;
  std::size_t max_tokens_;
  Beam beam_;
  Hypothesis result_;
};

/// Ranks as transformers does: by the model's probabilities before the rules, and finished
/// hypotheses by their mean over the tokens.
class BeamSearch final : public Search {
 public:
  BeamSearch(const Vocabulary& vocabulary, const SearchOptions& options)
      : end_(vocabulary.end),
        first_timestamp_(vocabulary.first_timestamp()),
        width_(options.beams),
        max_tokens_(options.max_tokens),
        distinct_texts_(options.distinct_texts) {
    const Beam root{Rules(vocabulary, options.timestamps), options.last_of_prompt};
    history_.resize((max_tokens_ + 1) * width_, root);
    candidates_.reserve(width_ * (width_ + 1));
    finished_scores_.reserve(width_ + 1);
    result_.tokens.reserve(max_tokens_);
    result_.logprobs.reserve(max_tokens_);
  }

  void advance(std::span<const Choices> choices) override {
    candidates_.clear();
    for (std::size_t row = 0; row < live_; ++row) propose(row, choices[row]);
    std::ranges::sort(candidates_, std::ranges::greater(), &Beam::score);
    if (distinct_texts_) drop_retimed_candidates();

    ++length_;
    live_ = 0;
    for (std::size_t rank = 0; rank < candidates_.size() && live_ < width_; ++rank) {
      const Beam& candidate = candidates_[rank];
      if (candidate.token != end_ && length_ < max_tokens_) {
        history_[length_ * width_ + live_++] = candidate;
      } else if (rank < width_) {
        finish(candidate);
      }
    }
    if (live_ > 0 && finished_scores_.size() == width_ &&
        mean_score(beams().front()) <= finished_scores_.back()) {
      live_ = 0;
    }
  }

  std::span<const Beam> beams() const override { return {&history_[length_ * width_], live_}; }
  const Hypothesis& best() const override { return result_; }

 private:
  /// One more than the width, as one of them may be the end token.
  void propose(std::size_t row, const Choices& choices) {
    check(choices);
    require_finite(choices.log_total_of_all);
    for (std::size_t rank = 0; rank <= width_ && choices.logits[rank] != forbidden; ++rank) {
      Beam& candidate = candidates_.emplace_back(extend(beams()[row], row, choices, rank));
      candidate.text =
          (candidate.text + 1 + std::min(candidate.token, first_timestamp_)) * 0x9E3779B97F4A7C15;
    }
  }

  void drop_retimed_candidates() {
    auto kept = candidates_.begin();
    for (const Beam& candidate : candidates_) {
      if (std::ranges::find(candidates_.begin(), kept, candidate.text, &Beam::text) == kept)
        *kept++ = candidate;
    }
    candidates_.erase(kept, candidates_.end());
  }

  void finish(const Beam& beam) {
    const double score = mean_score(beam);
    const auto place = std::ranges::upper_bound(finished_scores_, score, std::ranges::greater());
    if (place == finished_scores_.begin()) trace_back(beam);
    finished_scores_.insert(place, score);
    if (finished_scores_.size() > width_) finished_scores_.pop_back();
  }

  void trace_back(const Beam& last) {
    result_.logprob = last.logprob;
    result_.tokens.resize(length_);
    result_.logprobs.resize(length_);
    const Beam* beam = &last;
    for (std::size_t i = length_; i-- > 0; beam = &history_[i * width_ + beam->parent]) {
      result_.tokens[i] = beam->token;
      result_.logprobs[i] = beam->token_logprob;
    }
    if (last.token != end_) return;
    result_.tokens.pop_back();
    result_.logprobs.pop_back();
  }

  double mean_score(const Beam& beam) const { return beam.score / static_cast<double>(length_); }

  TokenId end_, first_timestamp_;
  std::size_t width_;
  std::size_t max_tokens_;
  bool distinct_texts_;
  std::size_t length_ = 0;
  std::size_t live_ = 1;
  std::vector<Beam> history_;  ///< `width_` places for the beams of each length.
  std::vector<Beam> candidates_;
  std::vector<double> finished_scores_;  ///< The best first.
  Hypothesis result_;
};

}  // namespace

void require_finite(float value) {
  if (!std::isfinite(value)) {
    fail(ErrorKind::bad_data,
         "the model gave logits that are not finite: its weights are damaged, or its values "
         "overflow this precision; try bf16 or f32");
  }
}

std::unique_ptr<Search> make_search(const Vocabulary& vocabulary, const SearchOptions& options) {
  if (options.beams > 1) return std::make_unique<BeamSearch>(vocabulary, options);
  return std::make_unique<SingleSearch>(vocabulary, options);
}

}  // namespace warploom::whisper
