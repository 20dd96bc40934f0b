#include "models/decoder/generation.h"

#include <algorithm>
#include <limits>
#include <map>
#include <random>

#include "models/decoder/stop_filter.h"

namespace warploom::decoder {
namespace {

/// One call's way from logits to text.
class Reply {
 public:
  Reply(const Tokenizer& tokenizer, std::span<const TokenId> prompt, std::size_t most_tokens,
        const std::vector<std::string>& stops, std::function<void(std::string_view)> on_text)
      : known_tokens_(tokenizer.size()),
        stream_(tokenizer, {.skip_special = true}, known_end(prompt)),
        filter_(stops),
        on_text_(std::move(on_text)) {
    for (const std::string& stop : stops) {
      for (const TokenId token : tokenizer.encode(stop, {.match_special = true})) {
        if (tokenizer.is_special(token)) spellings_[token] = tokenizer.token(token);
      }
    }
    constexpr std::size_t ample_bytes_per_token = 8;
    filter_.reserve(most_tokens * ample_bytes_per_token);
  }

  /// Models pad their vocabularies, and the tokens that pad them have no text.
  void add(TokenId token) {
    if (token < known_tokens_) show(filter_.add(stream_.push(token)));
    if (const auto found = spellings_.find(token); found != spellings_.end()) {
      show(filter_.add_hidden(found->second));
    }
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
  std::map<TokenId, std::string_view> spellings_;  ///< Of the special tokens in stop strings.
  std::function<void(std::string_view)> on_text_;
};

}  // namespace

Generation generate(Batcher& batcher, std::int64_t context, const Tokenizer& tokenizer,
                    const Defaults& defaults, std::vector<TokenId> prompt,
                    const GenerateOptions& options) {
  const std::int64_t max_tokens =
      defaults.max_tokens_for(options).value_or(std::numeric_limits<std::int64_t>::max());
  const std::vector<TokenId> end_tokens = defaults.end_tokens_for(options);
  // 32 bits pass through any JSON reader unchanged.
  const std::uint64_t seed = options.seed == fresh_seed ? std::random_device()() : options.seed;
  Sampler sampler(defaults.sampling_for(options), batcher.vocabulary(), seed,
                  defaults.bans_for(options, std::ssize(prompt)));
  for (const TokenId token : prompt) sampler.remember(token);

  Generation result{
      .prompt_tokens = std::move(prompt), .finish = FinishReason::cancelled, .seed = seed};
  Batcher::Call call(batcher);
  if (!call.join(result.prompt_tokens, context, options.cancelled)) return result;
  const std::int64_t room = call.context() - std::ssize(result.prompt_tokens);
  Reply reply(tokenizer, result.prompt_tokens, std::min(room, max_tokens),
              defaults.stops_for(options), options.on_text);
  sampler.reserve(result.prompt_tokens.size() + std::min(room, max_tokens));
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
      if (std::ranges::count(end_tokens, token) != 0) return FinishReason::end_token;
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
