#pragma once

#include <functional>
#include <map>
#include <span>

#include "models/decoder/harmony.h"
#include "models/decoder/stop_filter.h"
#include "warploom/tokenizer.h"

namespace warploom::decoder {

/// The text of the tokens that follow a prompt, up to the first stop string.
class Reply {
 public:
  using Callback = std::function<void(std::string_view)>;

  /// The callbacks may be empty.
  Reply(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
        const std::vector<std::string>& stops, Callback on_text = {}, Callback on_reasoning = {});

  void add(TokenId token);
  std::string finish();
  bool stopped() const { return filter_.stopped(); }
  const std::string& reasoning() const { return reasoning_; }

 private:
  void show(std::string_view text) const;
  void add_reasoning(std::string_view text);

  TokenId known_tokens_;
  std::optional<Harmony> harmony_;
  TextStream stream_, reasoning_stream_;
  std::string reasoning_;
  StopFilter filter_;
  std::map<TokenId, std::string_view> spellings_;  ///< Of the special tokens in stop strings.
  Callback on_text_, on_reasoning_;
};

}  // namespace warploom::decoder
