#pragma once

#include <random>
#include <span>
#include <string>

#include "models/whisper/listener.h"
#include "models/whisper/search.h"

namespace warploom::whisper {

/// The outcome of decoding one window.
struct Reading {
  std::vector<TokenId> tokens;
  double avg_logprob = 0;
  double no_speech_prob = 0;
  double temperature = 0;
  double compression_ratio = 0;

  bool ended = false;  ///< By the model's choice, and not at the token limit.
  bool likely = false;
  bool repetitive = false;
  bool silent = false;

  bool trusted() const { return likely && !repetitive; }
};

/// Decodes the window that a listener has heard. Everything that it is given must outlive it.
class WindowDecoder {
 public:
  /// `positions` is how many tokens the model holds, the prompt included.
  WindowDecoder(Listener& listener, const Vocabulary& vocabulary, const Tokenizer& tokenizer,
                const TranscribeOptions& options, std::int64_t positions);

  std::string detect_language();

  /// Raises the temperature until a reading is trusted, silent or confirmed; else gives the best.
  /// `previous` is earlier text, of which the latest part is shown to the model.
  Reading read(std::string_view language, std::span<const TokenId> previous);

  /// Without timestamps.
  std::string text_of(std::span<const TokenId> tokens) const;

 private:
  std::vector<TokenId> make_prompt(std::string_view language,
                                   std::span<const TokenId> previous) const;
  Reading attempt(std::span<const TokenId> prompt, double temperature);

  Listener& listener_;
  const Vocabulary& vocabulary_;
  const Tokenizer& tokenizer_;
  const TranscribeOptions& options_;
  std::int64_t positions_;
  std::mt19937_64 random_;
};

}  // namespace warploom::whisper
