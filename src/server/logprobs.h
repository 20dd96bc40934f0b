#pragma once

#include "server/request.h"
#include "warploom/text_generator.h"

namespace warploom::server {

/// Collects the log-probabilities of one choice's tokens, in the form of either completion route.
class LogprobList {
 public:
  LogprobList(const Tokenizer& tokenizer, bool is_chat);

  void add(TokenId token, const TokenLogprobs& place);

  /// Those since the last call; null if there are none.
  Json take() { return std::exchange(list_, {}); }

 private:
  std::string bytes_of(TokenId token) const;
  Json entry_of(TokenId token, float logprob) const;

  const Tokenizer& tokenizer_;
  bool is_chat_;
  std::vector<TokenId> lead_;  ///< Alone, a token may lose its leading space.
  Json list_;
  std::size_t characters_ = 0;
};

}  // namespace warploom::server
