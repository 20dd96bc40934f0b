#include "models/whisper/search.h"

#include <algorithm>

#include "models/common/logit_math.h"
#include "models/common/sampling.h"
#include "models/whisper/rules.h"

namespace warploom::whisper {
namespace {

/// Greedy at temperature 0, and sampling above it.
class SingleSearch final : public Search {
 public:
  SingleSearch(const Vocabulary& vocabulary, const SearchOptions& options, std::mt19937_64& random)
      : end_(vocabulary.end),
        options_(options),
        rules_(vocabulary, options.timestamps),
        random_(random) {
    result_.tokens.reserve(options.max_tokens);
  }

  void advance(std::span<float> logits) override {
    const Choices choices = rules_.apply(logits);
    token_ = choices.first + sample(choices.logits, choices.peak, options_.temperature, random_);
    rules_.accept(token_);
    result_.logprob += choices.logprob(token_);
    if (token_ != end_) result_.tokens.push_back(token_);
  }

  bool done() const override {
    return token_ == end_ || std::ssize(result_.tokens) >= options_.max_tokens;
  }
  std::span<const TokenId> tokens() const override { return {&token_, 1}; }
  std::span<const std::int32_t> parents() const override { return {&parent_, 1}; }
  const Hypothesis& best() const override { return result_; }

 private:
  TokenId end_;
  SearchOptions options_;
  Rules rules_;
  std::mt19937_64& random_;
  TokenId token_ = -1;
  std::int32_t parent_ = 0;
  Hypothesis result_;
};

/// Ranks as transformers does: by the model's probabilities before the rules, and finished
/// hypotheses by their mean over the tokens.
class BeamSearch final : public Search {
 public:
  BeamSearch(const Vocabulary& vocabulary, const SearchOptions& options)
      : vocabulary_(vocabulary),
        width_(options.beams),
        max_tokens_(options.max_tokens),
        top_(width_ + 1),
        tokens_(max_tokens_ * width_),
        parents_(max_tokens_ * width_) {
    candidates_.reserve(width_ * top_.size());
    finished_scores_.reserve(width_ + 1);
    result_.tokens.reserve(max_tokens_);
    beams_.reserve(width_);
    beams_.push_back({.rules = Rules(vocabulary, options.timestamps)});
  }

  void advance(std::span<float> logits) override {
    candidates_.clear();
    for (std::size_t row = 0; row < beams_.size(); ++row) {
      propose(row, logits.subspan(row * vocabulary_.size, vocabulary_.size));
    }
    std::ranges::sort(candidates_, std::ranges::greater(), &Beam::score);

    ++length_;
    beams_.clear();
    for (std::size_t rank = 0; rank < candidates_.size() && beams_.size() < width_; ++rank) {
      const Beam& candidate = candidates_[rank];
      if (candidate.token != vocabulary_.end && length_ < max_tokens_) {
        beams_.push_back(candidate);
      } else if (rank < width_) {
        finish(candidate);
      }
    }
    // The model always runs `width_` rows; those that no beam needs repeat the last one.
    for (std::size_t row = 0; row < width_ && !beams_.empty(); ++row) {
      const Beam& beam = beams_[std::min(row, beams_.size() - 1)];
      tokens_[offset(length_) + row] = beam.token;
      parents_[offset(length_) + row] = beam.parent;
    }
  }

  bool done() const override {
    return beams_.empty() || (finished_scores_.size() == width_ &&
                              mean_score(beams_.front()) <= finished_scores_.back());
  }
  std::span<const TokenId> tokens() const override { return {&tokens_[offset(length_)], width_}; }
  std::span<const std::int32_t> parents() const override {
    return {&parents_[offset(length_)], width_};
  }
  const Hypothesis& best() const override { return result_; }

 private:
  struct Beam {
    Rules rules;
    double score = 0;
    double logprob = 0;
    TokenId token = 0;
    std::int32_t parent = 0;
  };

  /// One more than the width, as one of them may be the end token.
  void propose(std::size_t row, std::span<float> logits) {
    const Beam& beam = beams_[row];
    const float log_total = log_sum_exp(logits, max_of(logits));
    const Choices choices = beam.rules.apply(logits);
    for (const TokenId index : most_likely(choices.logits, top_)) {
      const TokenId token = choices.first + index;
      candidates_.push_back({.rules = beam.rules,
                             .score = beam.score + choices.logit(token) - log_total,
                             .logprob = beam.logprob + choices.logprob(token),
                             .token = token,
                             .parent = static_cast<std::int32_t>(row)});
      candidates_.back().rules.accept(token);
    }
  }

  void finish(const Beam& beam) {
    const double score = mean_score(beam);
    const auto place = std::ranges::upper_bound(finished_scores_, score, std::ranges::greater());
    if (place == finished_scores_.begin()) trace_back(beam);
    finished_scores_.insert(place, score);
    if (finished_scores_.size() > width_) finished_scores_.pop_back();
  }

  void trace_back(const Beam& beam) {
    result_.logprob = beam.logprob;
    result_.tokens.resize(length_ - 1);
    std::int32_t row = beam.parent;
    for (std::size_t length = length_ - 1; length > 0; --length) {
      result_.tokens[length - 1] = tokens_[offset(length) + row];
      row = parents_[offset(length) + row];
    }
    if (beam.token != vocabulary_.end) result_.tokens.push_back(beam.token);
  }

  double mean_score(const Beam& beam) const { return beam.score / static_cast<double>(length_); }

  /// Where `tokens_` and `parents_` hold the last step of the beams that have this length.
  std::size_t offset(std::size_t length) const { return (length - 1) * width_; }

  const Vocabulary& vocabulary_;
  std::size_t width_;
  std::size_t max_tokens_;
  std::size_t length_ = 0;
  std::vector<Beam> beams_, candidates_;
  std::vector<TokenId> top_;
  std::vector<TokenId> tokens_;
  std::vector<std::int32_t> parents_;
  std::vector<double> finished_scores_;  ///< The best first.
  Hypothesis result_;
};

}  // namespace

std::unique_ptr<Search> make_search(const Vocabulary& vocabulary, const SearchOptions& options,
                                    std::mt19937_64& random) {
  if (options.beams > 1 && options.temperature == 0) {
    return std::make_unique<BeamSearch>(vocabulary, options);
  }
  return std::make_unique<SingleSearch>(vocabulary, options, random);
}

}  // namespace warploom::whisper
