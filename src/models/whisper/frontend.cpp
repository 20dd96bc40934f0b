#include "models/whisper/frontend.h"

namespace warploom::whisper {

Frontend::Frontend(const Checkpoint& checkpoint)
    : config(checkpoint.config()), max_tokens(config.decoder.positions) {
  const Config generation = checkpoint.optional_config("generation_config.json").value_or(Config());
  vocabulary = read_vocabulary(tokenizer.emplace(checkpoint), checkpoint.config(), generation);
  alignment = read_alignment_heads(config, generation);
}

Frontend::Frontend(WhisperConfig config, Vocabulary vocabulary, std::int64_t max_tokens)
    : config(std::move(config)), vocabulary(std::move(vocabulary)), max_tokens(max_tokens) {}

std::string Frontend::text_of(std::span<const TokenId> tokens) const {
  const std::vector<TokenId> text = vocabulary.text_tokens(tokens);
  return tokenizer ? tokenizer->decode(text) : std::string(text.size(), 'a');
}

}  // namespace warploom::whisper
