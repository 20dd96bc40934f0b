#include "models/decoder/generation.h"

#include <algorithm>
#include <limits>
#include <random>
#include <utility>

#include "generate/completion.h"
#include "models/decoder/reply.h"

namespace warploom::decoder {
namespace {

using generate::Completion;

constexpr std::chrono::milliseconds cancellation_interval{50};

/// Calls `take` with each of the job's tokens, until that or `cancelled` says to stop. False if it
/// was cancelled. The engine has then let go of the job.
bool follow(generate::Engine& engine, Completion& job, const std::function<bool()>& cancelled,
            const std::function<void(Completion::Token&)>& take) {
  const auto is_cancelled = [&] { return cancelled && cancelled(); };
  if (is_cancelled()) return false;
  generate::Engine::Client client(engine);
  client.submit(job);
  std::vector<Completion::Token> tokens;
  for (bool is_finished = false, is_first = true; !is_finished;) {
    client.wait(false, cancellation_interval);
    is_finished = client.is_finished(job);
    tokens.clear();
    {
      const auto lock = client.lock();
      std::swap(tokens, job.published);
    }
    if (tokens.empty() && !is_finished && is_cancelled()) return false;
    for (Completion::Token& token : tokens) {
      if (!std::exchange(is_first, false) && is_cancelled()) return false;
      take(token);
    }
  }
  return true;
}

}  // namespace

Generation generate_reply(generate::Engine& engine, std::int64_t context,
                          const Tokenizer& tokenizer, const Defaults& defaults,
                          std::vector<TokenId> prompt, std::vector<generate::Insert> inserts,
                          const text::ReplyFormat& format, const GenerateOptions& options,
                          std::shared_ptr<generate::LogitRule> constraint) {
  const std::int64_t max_tokens =
      defaults.max_tokens_for(options).value_or(std::numeric_limits<std::int64_t>::max());
  const std::vector<TokenId> end_tokens = defaults.end_tokens_for(options);
  const auto is_end = [&](TokenId token) { return std::ranges::count(end_tokens, token) != 0; };
  Completion job(prompt, std::clamp<std::int64_t>(max_tokens, 1, context - std::ssize(prompt)));
  job.sequence.inserts = std::move(inserts);
  job.sampling = defaults.sampling_for(options);
  // 32 bits pass through any JSON reader unchanged.
  job.sampling.seed = options.seed == fresh_seed ? std::random_device()() : options.seed;
  job.rules = defaults.rules_for(options, std::ssize(prompt));
  if (constraint) job.rules.push_back(std::move(constraint));

  // The engine looks for an early end too, or it would run on until this thread had seen one.
  const std::vector<std::string>& stops = defaults.stops_for(options);
  const GenerateOptions unheard;
  Reply reply(tokenizer, prompt, format, stops, options),
      lookout(tokenizer, prompt, format, stops, unheard);
  job.ends_at = [&](TokenId token) {
    if ((!stops.empty() || format.has_one_call) && !is_end(token)) lookout.add(token);
    return is_end(token) || lookout.is_over();
  };

  Generation result{.prompt_tokens = std::move(prompt), .seed = job.sampling.seed};
  if (max_tokens == 0) return result;
  const bool is_whole = follow(engine, job, options.cancelled, [&](Completion::Token& token) {
    result.tokens.push_back(token.id);
    TokenLogprobs place{token.logprob};
    for (const auto& [id, logprob] : token.likeliest) place.top.push_back({id, logprob});
    if (options.logprobs) result.logprobs.push_back(place);
    if (options.on_token && !is_end(token.id)) options.on_token(token.id, place);
    if (!is_end(token.id)) reply.add(token.id);
  });
  reply.finish(result);
  result.reused_tokens = job.sequence.reused.value_or(0);
  result.drafted_tokens = job.drafted;
  result.accepted_tokens = job.accepted;
  const FinishReason own_end =
      result.tool_calls.empty() ? FinishReason::end_token : FinishReason::tool_calls;
  result.finish = !result.stop_string.empty()                       ? FinishReason::stop_string
                  : !is_whole                                       ? FinishReason::cancelled
                  : reply.is_over() || is_end(result.tokens.back()) ? own_end
                  : std::ssize(result.tokens) == max_tokens         ? FinishReason::max_tokens
                                                                    : FinishReason::context_full;
  return result;
}

}  // namespace warploom::decoder
