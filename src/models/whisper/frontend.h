#pragma once

#include <optional>
#include <span>
#include <string>

#include "models/whisper/alignment.h"
#include "models/whisper/vocabulary.h"

namespace warploom::whisper {

/// The parts of a model that live on the host.
struct Frontend {
  explicit Frontend(const Checkpoint& checkpoint);

  /// For a benchmark, which has no tokenizer and so gets a letter for each token.
  Frontend(WhisperConfig config, Vocabulary vocabulary, std::int64_t max_tokens);

  /// Without timestamps.
  std::string text_of(std::span<const TokenId> tokens) const;

  WhisperConfig config;
  std::optional<Tokenizer> tokenizer;
  Vocabulary vocabulary;
  AlignmentHeads alignment;
  std::int64_t max_tokens;  ///< In a window, if its prompt leaves room for them.
};

}  // namespace warploom::whisper
