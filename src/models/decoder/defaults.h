#pragma once

#include <optional>
#include <string>
#include <vector>

#include "generate/penalties.h"
#include "generate/sampler.h"
#include "generate/token_bans.h"
#include "warploom/decoder.h"

namespace warploom::decoder {

/// What a checkpoint says of how to generate: in generation_config.json, and in GGUF's
/// general.sampling keys, which take precedence.
class Defaults {
 public:
  Defaults(const Checkpoint& checkpoint, const Config& config, const Tokenizer& tokenizer);

  // Each gives these defaults, but for the options that are given.

  /// Throws if that would leave out a setting of the checkpoint's that is not implemented.
  generate::Sampling sampling_for(const GenerateOptions& options) const;
  generate::LogitRules rules_for(const GenerateOptions& options, std::int64_t prompt_tokens) const;
  std::vector<TokenId> end_tokens_for(const GenerateOptions& options) const;
  const std::vector<std::string>& stops_for(const GenerateOptions& options) const;

  /// Nothing if there is no limit.
  std::optional<std::int64_t> max_tokens_for(const GenerateOptions& options) const;

 private:
  void read_file(const Config& file);
  void read_gguf(const Config& metadata);

  bool samples_ = false;
  generate::Sampling sampling_;
  generate::Penalties penalties_;
  generate::TokenBans bans_;
  std::optional<std::int64_t> max_tokens_, min_tokens_;
  std::int64_t min_length_ = 0;
  std::vector<TokenId> end_tokens_;
  std::vector<std::string> stops_;

  /// "FILE sets 'KEY'", for a way of choosing tokens, and for a rule, that is not implemented.
  std::string unknown_method_, unknown_rule_;
};

}  // namespace warploom::decoder
