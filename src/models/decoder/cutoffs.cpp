#include "models/decoder/cutoffs.h"

#include <algorithm>
#include <cmath>

namespace warploom::decoder {
namespace {

bool applies(double setting) { return setting > 0 && setting < 1; }

}  // namespace

bool Cutoffs::any() const { return applies(typical_p) || applies(epsilon) || applies(eta); }

void Distribution::assign(std::span<const float> logits, double temperature) {
  const double largest = std::ranges::max(logits);
  tokens_.clear();
  for (TokenId id = 0; id < std::ssize(logits); ++id) {
    const double weight = std::exp((logits[id] - largest) / temperature);
    if (std::isnormal(weight)) tokens_.push_back({id, weight});
  }
  normalise();
}

void Distribution::narrow(double top_p, double min_p, const Cutoffs& cutoffs) {
  if (top_p < 1) {
    std::ranges::sort(tokens_, std::ranges::greater(), &Token::probability);
    keep_first(top_p);
  }
  keep_from(min_p * peak());
  if (applies(cutoffs.typical_p)) {
    const double typical = std::exp(-entropy());
    std::ranges::sort(tokens_, {}, [&](const Token& token) {
      return std::max(token.probability / typical, typical / token.probability);
    });
    keep_first(cutoffs.typical_p);
  }
  if (applies(cutoffs.epsilon)) keep_from(cutoffs.epsilon);
  if (applies(cutoffs.eta))
    keep_from(std::min(cutoffs.eta, std::sqrt(cutoffs.eta) * std::exp(-entropy())));
}

TokenId Distribution::draw(std::mt19937_64& random) const {
  double rest = std::uniform_real_distribution<double>()(random);
  for (const Token& token : tokens_) {
    rest -= token.probability;
    if (rest < 0) return token.id;
  }
  return tokens_.back().id;
}

void Distribution::normalise() {
  double total = 0;
  for (const Token& token : tokens_) total += token.probability;
  for (Token& token : tokens_) token.probability /= total;
}

double Distribution::entropy() const {
  double total = 0;
  for (const Token& token : tokens_) total -= token.probability * std::log(token.probability);
  return total;
}

double Distribution::peak() const {
  return std::ranges::max(tokens_, {}, &Token::probability).probability;
}

void Distribution::keep_first(double mass) {
  std::size_t count = 1;
  for (double total = tokens_[0].probability; total < mass && count < tokens_.size(); ++count) {
    total += tokens_[count].probability;
  }
  tokens_.resize(count);
  normalise();
}

void Distribution::keep_from(double probability) {
  const double least = std::min(probability, peak());
  std::erase_if(tokens_, [&](const Token& token) { return token.probability < least; });
  normalise();
}

}  // namespace warploom::decoder
