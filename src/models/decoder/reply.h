#pragma once

#include <functional>
#include <map>
#include <span>

#include "models/decoder/stop_filter.h"
#include "warploom/tokenizer.h"

namespace warploom::decoder {

/// The text of the tokens that follow a prompt, up to the first stop string.
class Reply {
 public:
  /// `on_text` may be empty.
  Reply(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
        const std::vector<std::string>& stops, std::function<void(std::string_view)> on_text = {});

  void add(TokenId token);
  std::string finish();
  bool stopped() const { return filter_.stopped(); }

 private:
  void show(std::string_view text) const;

  TokenId known_tokens_;
  TextStream stream_;
  StopFilter filter_;
  std::map<TokenId, std::string_view> spellings_;  ///< Of the special tokens in stop strings.
  std::function<void(std::string_view)> on_text_;
};

}  // namespace warploom::decoder
