#include "models/decoder/defaults.h"

#include <algorithm>

#include "base/fail.h"

namespace warploom::decoder {
namespace {

std::vector<TokenId> to_tokens(const std::vector<std::int64_t>& ids) {
  return {ids.begin(), ids.end()};
}

/// Finds the keys of a file that have an effect.
struct Finder {
  const Config& file;
  std::string& found;

  void present(std::string_view key) const {
    if (file.contains(key)) found = fmt::format("{} sets '{}'", file.origin(), key);
  }
  void unless_empty(std::string_view key) const {
    try {
      if (file.strings(key, {}).empty()) return;
    } catch (const Error&) {
      return present(key);  // It has entries of another type.
    }
    present(key);
  }
  void other_than(std::string_view key, double neutral) const {
    if (file.number(key, neutral) != neutral) present(key);
  }
};

}  // namespace

Defaults::Defaults(const Checkpoint& checkpoint, const Config& config, const Tokenizer& tokenizer)
    : end_tokens_(tokenizer.end_tokens()) {
  const Config file = checkpoint.optional_config("generation_config.json").value_or(config);
  for (const auto token : file.integers("eos_token_id", config.integers("eos_token_id", {}))) {
    end_tokens_.push_back(static_cast<TokenId>(token));
  }
  // After a call, these models wait for its result. Some of their files do not say so.
  for (const char* name : {"<|call|>", "<|eom_id|>", "<|tool_response>"}) {
    if (const std::optional<TokenId> token = tokenizer.find(name)) end_tokens_.push_back(*token);
  }
  read_file(file);
  if (const std::optional<Config> metadata = checkpoint.gguf()) read_gguf(*metadata);
}

void Defaults::read_file(const Config& file) {
  samples_ = file.boolean("do_sample", false);
  sampling_ = {.temperature = file.number("temperature", 1),
               .top_k = file.integer("top_k", 0),
               .top_p = file.number("top_p", 1),
               .min_p = file.number("min_p", 0)};
  penalties_.repetition = file.number("repetition_penalty", 1);
  sampling_.cutoffs = {.typical_p = file.number("typical_p", 1),
                       .epsilon = file.number("epsilon_cutoff", 0),
                       .eta = file.number("eta_cutoff", 0)};
  if (file.contains("max_new_tokens")) max_tokens_ = file.integer("max_new_tokens");
  if (file.contains("min_new_tokens")) min_tokens_ = file.integer("min_new_tokens");
  min_length_ = file.integer("min_length", 0);
  stops_ = file.strings("stop_strings", {});
  std::erase(stops_, "");

  bans_.repeated_ngram = std::max<std::int64_t>(file.integer("no_repeat_ngram_size", 0), 0);
  if (file.contains("forced_bos_token_id"))
    bans_.first = static_cast<TokenId>(file.integer("forced_bos_token_id"));
  bans_.at_start = to_tokens(file.integers("begin_suppress_tokens", {}));
  for (const TokenId token : to_tokens(file.integers("suppress_tokens", {}))) {
    bans_.sequences.push_back({token});
  }
  if (file.contains("bad_words_ids")) {
    for (const auto& word : file.integer_lists("bad_words_ids")) {
      const bool is_end = word.size() == 1 && std::ranges::count(end_tokens_, word[0]) != 0;
      if (!word.empty() && !is_end) bans_.sequences.push_back(to_tokens(word));
    }
  }

  const Finder methods{file, unknown_method_}, rules{file, unknown_rule_};
  methods.other_than("num_beams", 1);
  methods.present("dola_layers");
  if (samples_) {
    methods.present("top_h");
  } else {
    methods.other_than("penalty_alpha", 0);
  }
  for (const char* key : {"sequence_bias", "exponential_decay_length_penalty", "force_words_ids",
                          "watermarking_config"}) {
    rules.unless_empty(key);
  }
  for (const char* key : {"guidance_scale", "encoder_repetition_penalty"}) rules.other_than(key, 1);
  rules.other_than("encoder_no_repeat_ngram_size", 0);
  if (file.boolean("token_healing", false)) rules.present("token_healing");
}

void Defaults::read_gguf(const Config& metadata) {
  const auto key = [](const char* name) { return fmt::format("general.sampling.{}", name); };
  for (const char* name : {"temp", "top_k", "top_p", "min_p"}) {
    samples_ = samples_ || metadata.contains(key(name));
  }
  // The keys are f32, whose rounding must not tell a file from the folder that it was made of.
  const auto read = [&](const char* name, double& value) {
    const double stored = metadata.number(key(name), value);
    if (static_cast<float>(stored) != static_cast<float>(value)) value = std::max(stored, 0.0);
  };
  read("temp", sampling_.temperature);
  read("top_p", sampling_.top_p);
  read("min_p", sampling_.min_p);
  read("penalty_repeat", penalties_.repetition);
  sampling_.top_k = metadata.integer(key("top_k"), sampling_.top_k);
  penalties_.window = metadata.integer(key("penalty_last_n"), -1);
  const Finder methods{metadata, unknown_method_};
  for (const char* name : {"mirostat", "xtc_probability"}) methods.other_than(key(name), 0);
}

generate::Sampling Defaults::sampling_for(const GenerateOptions& options) const {
  if (!unknown_rule_.empty()) {
    fail(ErrorKind::unsupported, "{}, which is not supported; remove it there", unknown_rule_);
  }
  if (!unknown_method_.empty() && !options.temperature) {
    fail(ErrorKind::unsupported,
         "{}, which is not supported; give a temperature, for plain sampling in its place",
         unknown_method_);
  }
  // A filter asks for sampling, since greedy search would ignore it. But clients send a top-k of -1
  // and a min-p of 0 to say that they want none.
  const bool samples = samples_ || options.top_k.value_or(-1) != -1 || options.top_p ||
                       options.min_p.value_or(0) != 0;
  const generate::Sampling sampling{
      .temperature = options.temperature.value_or(samples ? sampling_.temperature : 0),
      .top_k = options.top_k.value_or(sampling_.top_k),
      .top_p = options.top_p.value_or(sampling_.top_p),
      .min_p = options.min_p.value_or(sampling_.min_p),
      .cutoffs = sampling_.cutoffs,
      .logprobs = options.logprobs};
  sampling.check();
  return sampling;
}

generate::LogitRules Defaults::rules_for(const GenerateOptions& options,
                                         std::int64_t prompt_tokens) const {
  generate::Penalties penalties = penalties_;
  if (options.repetition_penalty)
    penalties.repetition = *options.repetition_penalty, penalties.window = -1;
  penalties.presence = options.presence_penalty;
  penalties.frequency = options.frequency_penalty;
  penalties.bias = options.logit_bias;
  penalties.check();

  if (options.min_tokens.value_or(0) < 0) {
    reject("the least number of new tokens must be 0 or more, not {}", *options.min_tokens);
  }
  generate::TokenBans bans = bans_;
  if (prompt_tokens != 1) bans.first.reset();  // It is the second token of the whole sequence.
  bans.end_tokens = end_tokens_for(options);
  bans.min_tokens = options.min_tokens.value_or(
      min_tokens_.value_or(std::max(min_length_, prompt_tokens) - prompt_tokens));
  return {std::make_shared<generate::Penalties>(std::move(penalties)),
          std::make_shared<generate::TokenBans>(std::move(bans))};
}

std::vector<TokenId> Defaults::end_tokens_for(const GenerateOptions& options) const {
  std::vector<TokenId> tokens = end_tokens_;
  tokens.insert(tokens.end(), options.stop_token_ids.begin(), options.stop_token_ids.end());
  return tokens;
}

const std::vector<std::string>& Defaults::stops_for(const GenerateOptions& options) const {
  return options.stop.empty() ? stops_ : options.stop;
}

std::optional<std::int64_t> Defaults::max_tokens_for(const GenerateOptions& options) const {
  const std::int64_t count = options.max_tokens.value_or(max_tokens_.value_or(-1));
  if (count < -1) {
    reject("the number of new tokens must be 0 or more, or -1 for no limit, not {}", count);
  }
  return count == -1 ? std::nullopt : std::optional(count);
}

}  // namespace warploom::decoder
