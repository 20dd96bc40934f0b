#include "server/logprobs.h"

#include <algorithm>

namespace warploom::server {
namespace {

/// JSON has no infinity, and OpenAI writes this.
float finite(float logprob) { return std::max(logprob, -9999.0F); }

}  // namespace

LogprobList::LogprobList(const Tokenizer& tokenizer, bool is_chat)
    : tokenizer_(tokenizer), is_chat_(is_chat), lead_(tokenizer.encode("a")) {}

std::string LogprobList::bytes_of(TokenId token) const {
  if (token >= tokenizer_.size()) return {};
  std::vector<TokenId> tokens = lead_;
  tokens.push_back(token);
  const std::string both = tokenizer_.decode_bytes(tokens);
  return both.substr(std::min(tokenizer_.decode_bytes(lead_).size(), both.size()));
}

Json LogprobList::entry_of(TokenId token, float logprob) const {
  const std::string bytes = bytes_of(token);
  return {{"token", bytes},
          {"logprob", finite(logprob)},
          {"bytes", std::vector<std::uint8_t>(bytes.begin(), bytes.end())}};
}

void LogprobList::add(TokenId token, const TokenLogprobs& place) {
  Json top = is_chat_ ? Json::array() : Json::object();
  if (is_chat_) {
    for (const auto& [other, logprob] : place.top) top.push_back(entry_of(other, logprob));
    list_["content"].emplace_back(entry_of(token, place.logprob))["top_logprobs"] = std::move(top);
    return;
  }
  for (const auto& [other, logprob] : place.top) top.emplace(bytes_of(other), finite(logprob));
  const std::string bytes = bytes_of(token);
  list_["tokens"].push_back(bytes);
  list_["token_logprobs"].push_back(finite(place.logprob));
  list_["top_logprobs"].push_back(std::move(top));
  list_["text_offset"].push_back(characters_);
  characters_ += std::ranges::count_if(bytes, [](char c) { return (c & 0xC0) != 0x80; });
}

}  // namespace warploom::server
