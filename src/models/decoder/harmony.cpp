#include "models/decoder/harmony.h"

#include <algorithm>

namespace warploom::decoder {

std::optional<Harmony> Harmony::after(const Tokenizer& tokenizer, std::span<const TokenId> prompt) {
  if (!tokenizer.find("<|channel|>") || !tokenizer.find("<|message|>")) return std::nullopt;
  const std::vector<TokenId> opening =
      tokenizer.encode("<|start|>assistant", {.match_special = true});
  if (prompt.size() < opening.size() || !std::ranges::equal(prompt.last(opening.size()), opening)) {
    return std::nullopt;
  }
  return Harmony(tokenizer);
}

std::vector<TokenId> Harmony::to_answer() const {
  return tokenizer_->encode("<|channel|>final<|message|>", {.match_special = true});
}

Harmony::Part Harmony::add(TokenId token) {
  const std::string_view spelling = tokenizer_->token(token);
  // A model that leaves out the header still has its words shown.
  if (!part_) part_ = tokenizer_->is_special(token) ? Part::header : Part::text;
  if (spelling == "<|message|>") {
    const bool is_analysis =
        tokenizer_->decode(header_).find("<|channel|>analysis") != std::string::npos;
    header_.clear();
    part_ = is_analysis ? Part::reasoning : Part::text;
    return Part::header;
  }
  if (spelling == "<|end|>" || spelling == "<|start|>" || spelling == "<|channel|>") {
    part_ = Part::header;
  }
  if (part_ == Part::header) header_.push_back(token);
  return *part_;
}

}  // namespace warploom::decoder
