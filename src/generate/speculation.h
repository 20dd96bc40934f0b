#pragma once

// When guessing tokens saves time. It is judged from a model of the steps' costs, never from a
// clock, so that a call makes the same steps each time.

#include <array>
#include <span>

#include "generate/language_model.h"

namespace warploom::generate {

constexpr int most_guesses_in_a_row = 15;

/// The chance that each of a row's guesses is right, if those before it are.
using Chances = std::array<double, most_guesses_in_a_row>;

/// With experts, each further token of a step reads further weights.
struct RoutedWeights {
  double share = 0;   ///< Of the weights that one token reads.
  double chance = 1;  ///< That a token goes to a given expert.
};

class GuessCosts {
 public:
  GuessCosts(const StepSizes& sizes, bool has_quantised_weights, RoutedWeights routed = {})
      : sizes_(sizes), is_quantised_(has_quantised_weights), routed_(routed) {}

  /// How many tokens each of `rows` sequences should guess, which may be none. Making a guess costs
  /// `price` of a step.
  int best_count(const Chances& chances, std::int64_t rows, double price = 0) const;

 private:
  double of_step(std::int64_t tokens) const;

  const StepSizes& sizes_;
  bool is_quantised_;
  RoutedWeights routed_;
};

/// Whether it may have guesses added.
bool can_guess(const Sequence& sequence);

/// The most that it has room for.
int room_for_guesses(const Sequence& sequence);

/// Guesses that a text goes on as it did when it last had the same few tokens.
std::unique_ptr<Speculator> ngram_speculator(const GuessCosts& costs);

/// Guesses with a smaller model that has the same tokens. Its step costs `price` of the other's.
std::unique_ptr<Speculator> draft_speculator(std::unique_ptr<LanguageModel> draft,
                                             std::int64_t vocabulary, const GuessCosts& costs,
                                             double price);

}  // namespace warploom::generate
