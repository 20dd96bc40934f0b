#include "models/decoder/generation.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "models/decoder/stop_filter.h"

namespace warploom::decoder {
namespace {

/// One call's way from logits to text.
class Reply {
 public:
  Reply(const Tokenizer& tokenizer, std::span<const TokenId> prompt, std::size_t most_tokens,
        const GenerateOptions& options)
      : known_tokens_(tokenizer.size()),
        stream_(tokenizer, {.skip_special = true}, known_end(prompt)),
        filter_(options.stop),
        on_text_(options.on_text) {
    constexpr std::size_t ample_bytes_per_token = 8;
    filter_.reserve(most_tokens * ample_bytes_per_token);
  }

  /// Models pad their vocabularies, and the tokens that pad them have no text.
  void add(TokenId token) {
    if (token < known_tokens_) show(filter_.add(stream_.push(token)));
  }

  std::string finish() {
    show(filter_.add(stream_.finish()));
    show(filter_.finish());
    return filter_.text();
  }

  bool stopped() const { return filter_.stopped(); }

 private:
  std::span<const TokenId> known_end(std::span<const TokenId> tokens) const {
    const auto unknown = [&](TokenId token) { return token >= known_tokens_; };
    return {std::find_if(tokens.rbegin(), tokens.rend(), unknown).base(), tokens.end()};
  }

  void show(std::string_view text) const {
    if (on_text_ && !text.empty()) on_text_(text);
  }

  TokenId known_tokens_;
  TextStream stream_;
  StopFilter filter_;
  std::function<void(std::string_view)> on_text_;
};

}  // namespace

Defaults::Defaults(const Checkpoint& checkpoint, const Config& config, const Tokenizer& tokenizer)
    : end_tokens(tokenizer.end_tokens()) {
  const Config file = checkpoint.optional_config("generation_config.json").value_or(config);
  samples = file.boolean("do_sample", false);
  sampling = {.temperature = file.number("temperature", 1),
              .top_k = file.integer("top_k", 0),
              .top_p = file.number("top_p", 1),
              .repetition_penalty = file.number("repetition_penalty", 1)};
  if (file.contains("max_new_tokens")) max_tokens = file.integer("max_new_tokens");
  for (const auto token : file.integers("eos_token_id", config.integers("eos_token_id", {}))) {
    end_tokens.push_back(static_cast<TokenId>(token));
  }
}

Sampling Defaults::sampling_for(const GenerateOptions& options) const {
  // Top-k or top-p asks for sampling, since greedy search would ignore it.
  const bool greedy = !samples && !options.top_k && !options.top_p;
  return {.temperature = options.temperature.value_or(greedy ? 0 : sampling.temperature),
          .top_k = options.top_k.value_or(sampling.top_k),
          .top_p = options.top_p.value_or(sampling.top_p),
          .repetition_penalty = options.repetition_penalty.value_or(sampling.repetition_penalty)};
}

Generation generate(Batcher& batcher, std::int64_t context, const Tokenizer& tokenizer,
                    const Defaults& defaults, std::vector<TokenId> prompt,
                    const GenerateOptions& options) {
  const std::int64_t max_tokens = options.max_tokens.value_or(
      defaults.max_tokens.value_or(std::numeric_limits<std::int64_t>::max()));
  if (max_tokens < 0) reject("the number of new tokens must be 0 or more, not {}", max_tokens);
  Sampler sampler(defaults.sampling_for(options), batcher.vocabulary(), options.seed);
  for (const TokenId token : prompt) sampler.remember(token);

  Generation result{.prompt_tokens = std::move(prompt), .finish = FinishReason::cancelled};
  Batcher::Call call(batcher);
  if (!call.join(result.prompt_tokens, context, options.cancelled)) return result;
  const std::int64_t room = call.context() - std::ssize(result.prompt_tokens);
  Reply reply(tokenizer, result.prompt_tokens, std::min(room, max_tokens), options);
  result.reused_tokens = call.length();
  result.tokens.reserve(std::min(room, max_tokens));
  std::span<const TokenId> unseen = std::span(result.prompt_tokens).subspan(result.reused_tokens);
  result.finish = [&] {
    while (std::ssize(result.tokens) < max_tokens) {
      if (std::ssize(result.tokens) == room) return FinishReason::context_full;
      if (options.cancelled && options.cancelled()) return FinishReason::cancelled;
      unseen = unseen.subspan(call.feed_some(unseen, sampler));
      if (!unseen.empty()) continue;
      const TokenId token = result.tokens.emplace_back(call.chosen());
      if (std::ranges::count(defaults.end_tokens, token) != 0) return FinishReason::end_token;
      reply.add(token);
      if (reply.stopped()) return FinishReason::stop_string;
      unseen = std::span(result.tokens).last(1);
    }
    return FinishReason::max_tokens;
  }();
  result.text = reply.finish();
  if (reply.stopped()) result.finish = FinishReason::stop_string;
  return result;
}

}  // namespace warploom::decoder
