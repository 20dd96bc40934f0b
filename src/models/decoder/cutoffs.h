#pragma once

#include <random>
#include <span>
#include <vector>

#include "warploom/tokenizer.h"

namespace warploom::decoder {

/// transformers' typical_p, epsilon_cutoff and eta_cutoff. Each applies only between 0 and 1.
struct Cutoffs {
  double typical_p = 1, epsilon = 0, eta = 0;

  bool any() const;
};

/// The tokens that may still be drawn. Unlike the other filters, the cutoffs depend on all that
/// came before them, so this sorts the tokens and narrows them step by step.
class Distribution {
 public:
  void reserve(std::size_t vocabulary) { tokens_.reserve(vocabulary); }
  void assign(std::span<const float> logits, double temperature);

  /// Applies top-p, min-p and then the cutoffs.
  void narrow(double top_p, double min_p, const Cutoffs& cutoffs);
  TokenId draw(std::mt19937_64& random) const;

 private:
  struct Token {
    TokenId id;
    double probability;
  };

  void normalise();
  double entropy() const;
  double peak() const;
  void keep_first(double mass);
  void keep_from(double probability);

  std::vector<Token> tokens_;
};

}  // namespace warploom::decoder
