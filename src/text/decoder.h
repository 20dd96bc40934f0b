#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/config.h"

namespace warploom::text {

/// The "decoder" of a tokenizer.json, in a form that takes one token at a time: steps that rewrite
/// each token, and then a Strip of the joined text.
struct Decoder {
  struct Token {
    std::string text;
    bool added = false;
    bool first = false;
  };

  /// Removes up to so many of a character from each end.
  struct Strip {
    std::string character;
    std::int64_t start = 0;
    std::int64_t stop = 0;
  };

  Decoder() = default;
  explicit Decoder(const Config& tokenizer);

  /// Turns `mark` at the end of a token into a space between words.
  void end_words_at(const std::string& mark);

  std::vector<std::function<void(Token&)>> steps;
  Strip strip;
};

/// One pass of a decoder, which must outlive it, over a run of tokens.
class Decoding {
 public:
  explicit Decoding(const Decoder& decoder) : decoder_(decoder), strip_(decoder.strip) {}

  /// The bytes that later tokens cannot change. They never stop inside a character.
  std::string push(std::string_view name, bool added);

  /// The rest.
  std::string finish();

 private:
  const Decoder& decoder_;
  Decoder::Strip strip_;  ///< What is left to do of it.
  bool first_ = true;
  std::string held_;
};

}  // namespace warploom::text
