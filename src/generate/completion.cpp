#include "generate/completion.h"

#include <algorithm>

#include "base/fail.h"

namespace warploom::generate {

Completion::Completion(std::span<const TokenId> prompt, std::int64_t most_tokens) {
  constexpr std::int64_t usual_reply = 1024;
  sequence.prompt_size = std::ssize(prompt);
  sequence.limit = sequence.prompt_size + most_tokens;
  sequence.tokens.reserve(sequence.prompt_size + std::min(most_tokens, usual_reply));
  sequence.tokens.assign(prompt.begin(), prompt.end());
  sequence.is_waiting = sequence.runs_ahead = sequence.shares_prefix = true;
}

void Completion::run_out_of_room() {
  sequence.is_waiting = false;
  is_out_of_room = true;
  if (sequence.settled() > sequence.prompt_size) return;
  fail(ErrorKind::invalid_argument,
       "the cache has no room for a prompt of {} tokens; shorten it, give the cache more memory, "
       "or quantise the cache",
       sequence.prompt_size);
}

bool Completion::publish() {
  if (fresh_.empty()) return false;
  std::ranges::move(fresh_, std::back_inserter(published));
  fresh_.clear();
  return true;
}

// A guess is right if it is what was drawn there anyway, so guessing changes no token.
void Completion::take(const Row& row, const Sampler& sampler) {
  drafted += row.choices - 1;
  for (int i = 0; i < row.choices; ++i) {
    const std::int64_t position = row.chosen_at() + i;
    const TokenId id = sampler.token(row.first_choice + i, position);
    Token& token = fresh_.emplace_back(Token{id});
    if (sampling.logprobs) {
      const Likelihoods found = sampler.likelihoods(row.first_choice + i);
      token.logprob = found.of_chosen;
      for (int j = 0; j < *sampling.logprobs && j < std::ssize(found.tokens); ++j) {
        token.likeliest.emplace_back(found.tokens[j], found.logprobs[j]);
      }
    }
    sequence.is_waiting = !(ends_at && ends_at(id)) && position + 1 < sequence.limit;
    const bool is_right = i + 1 < row.choices && sequence.tokens[position] == id;
    accepted += is_right ? 1 : 0;
    if (is_right && sequence.is_waiting) continue;
    sequence.tokens.resize(position);
    sequence.tokens.push_back(id);
    sequence.guesses = 0;
    if (row.choices > 1) sequence.computed = std::min(sequence.computed, position);
    return;
  }
}

}  // namespace warploom::generate
