#pragma once

#include <functional>

#include "generate/language_model.h"

namespace warploom::generate {

/// Continues a prompt until an end token or a limit.
class Completion final : public TextJob {
 public:
  /// A token of the reply. The last two are there if they were asked for.
  struct Token {
    TokenId id = 0;
    float logprob = 0;
    std::vector<std::pair<TokenId, float>> likeliest;
  };

  /// `most_tokens` is at least 1, and fits the context after the prompt.
  Completion(std::span<const TokenId> prompt, std::int64_t most_tokens);

  /// Called with each new token, on the engine's thread. True makes it the last.
  std::function<bool(TokenId)> ends_at;

  // For the client: `published` under its lock, and the rest once the job has finished.
  std::vector<Token> published;
  bool is_out_of_room = false;
  std::size_t drafted = 0, accepted = 0;

  bool is_done() const override { return !sequence.is_waiting; }
  void run_out_of_room() override;
  bool publish() override;
  void take(const Row& row, const Sampler& sampler) override;

 private:
  std::vector<Token> fresh_;
};

}  // namespace warploom::generate
