#include "generate/speculation.h"

#include <algorithm>
#include <cmath>

namespace warploom::generate {
namespace {

/// A smaller gain is within the error of the model.
constexpr double least_gain = 1.1;

/// A step with guesses cannot be queued before the last one's tokens are known.
constexpr double lost_overlap = 0.15;

}  // namespace

double GuessCosts::of_step(std::int64_t tokens) const {
  const auto padded = static_cast<double>(sizes_.tokens_for(tokens));
  const double experts =
      (1 - std::pow(1 - routed_.chance, tokens == 1 ? 1 : padded)) / routed_.chance;
  const double reading = std::lerp(1.0, experts, routed_.share);
  if (!sizes_.is_accelerated() || sizes_.is_split())
    return (is_quantised_ ? 4 : 10) * reading + padded;
  const double first = tokens == 1 ? 1 : is_quantised_ ? 1.7 : 1.4;
  return first * reading + padded / sizes_.run_cost();
}

int GuessCosts::best_count(const Chances& chances, std::int64_t rows, double price) const {
  const std::int64_t room = std::min<std::int64_t>(
      (sizes_.limits().choices - sizes_.limits().rows) / rows, std::ssize(chances));
  double all_right = 1, tokens = 1, best_gain = least_gain;
  int best = 0;
  for (int count = 1; count <= room; ++count) {
    tokens += all_right *= chances.at(count - 1);
    const double cost = of_step(rows * (1 + count)) / of_step(rows) + count * price +
                        (sizes_.is_accelerated() ? lost_overlap : 0);
    if (tokens / cost > best_gain) best_gain = tokens / cost, best = count;
  }
  return best;
}

bool can_guess(const Sequence& sequence) {
  return sequence.is_waiting && sequence.holding.is_started && sequence.guesses == 0 &&
         sequence.size() > sequence.prompt_size && sequence.computed == sequence.size() - 1;
}

int room_for_guesses(const Sequence& sequence) {
  return static_cast<int>(
      std::min<std::int64_t>(sequence.limit - sequence.size() - 1, most_guesses_in_a_row));
}

}  // namespace warploom::generate
