#include "generate/step_sizes.h"

#include <algorithm>
#include <bit>

namespace warploom::generate {
namespace {

constexpr int most_guesses = 64;

/// The powers of two and, from `finer_from` on, the sizes halfway between them.
std::int64_t next_size(std::int64_t size, std::int64_t finer_from) {
  const auto power = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(size));
  return size > finer_from && size <= power / 4 * 3 ? power / 4 * 3 : power;
}

std::int64_t next_host_size(std::int64_t size) {
  return round_up(size, size <= 8 ? 1 : size <= 32 ? 4 : 8);
}

}  // namespace

StepSizes::StepSizes(bool is_accelerated, int rows, int halvings)
    : is_accelerated_(is_accelerated) {
  limits_.rows = static_cast<int>(rows_for(rows));
  limits_.choices = static_cast<int>(rows_for(limits_.rows + most_guesses));
  // Longer steps would gain prompts little, and hold up the tokens of other calls for longer.
  const std::int64_t usual = (is_accelerated ? 2048 : 128) >> halvings;
  limits_.tokens = tokens_for(std::max<std::int64_t>(usual, limits_.choices + usual / 4));
}

std::int64_t StepSizes::tokens_for(std::int64_t tokens) const {
  return is_accelerated_ ? next_size(std::max<std::int64_t>(tokens, 4), is_split_ ? 16 : 128)
                         : next_host_size(tokens);
}

std::int64_t StepSizes::rows_for(std::int64_t rows) const {
  return !is_accelerated_ ? next_host_size(rows) : rows == 2 ? 4 : next_size(rows, 32);
}

std::int64_t StepSizes::best_part(std::int64_t tokens, bool is_last) const {
  // Each part of a split model's step would stream all the weights again.
  if (!is_accelerated_ || is_split_ || tokens <= 128 || tokens_for(tokens) == tokens) return tokens;
  const auto power = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(tokens));
  const std::int64_t part = tokens > power / 2 * 3 ? power / 2 * 3 : power;
  // What is left would make a step of its own, or only lengthen one that is coming anyway.
  const double later =
      static_cast<double>(tokens_for(tokens - part)) + run_cost() * (is_last ? 1 : 0.25);
  return static_cast<double>(tokens_for(tokens) - part) > later ? part : tokens;
}

}  // namespace warploom::generate
