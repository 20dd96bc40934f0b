#include "models/whisper/window_decoder.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "models/common/logit_math.h"
#include "models/whisper/rules.h"

namespace warploom::whisper {
namespace {

double compression_ratio(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::vector<Bytef> compressed(size);
  const auto* bytes = reinterpret_cast<const Bytef*>(text.data());
  if (compress(compressed.data(), &size, bytes, text.size()) != Z_OK) {
    fail(ErrorKind::out_of_memory, "zlib cannot compress {} bytes of text", text.size());
  }
  return static_cast<double>(text.size()) / static_cast<double>(size);
}

/// People repeat themselves too. A loop runs on to the token limit, or stops anywhere; real repeats
/// end by themselves, and come out at the same length when the window is read again.
bool repeats_alike(const Reading& first, const Reading& second) {
  const auto plausible = [](const Reading& r) { return r.repetitive && r.likely && r.ended; };
  const std::int64_t difference = std::ssize(first.tokens) - std::ssize(second.tokens);
  return plausible(first) && plausible(second) &&
         std::abs(difference) * 5 <= std::ssize(first.tokens);
}

}  // namespace

WindowDecoder::WindowDecoder(Listener& listener, const Vocabulary& vocabulary,
                             const Tokenizer& tokenizer, const TranscribeOptions& options,
                             std::int64_t positions)
    : listener_(listener),
      vocabulary_(vocabulary),
      tokenizer_(tokenizer),
      options_(options),
      positions_(positions),
      random_(options.seed) {}

std::string WindowDecoder::detect_language() {
  const std::span<const float> logits = listener_.prefill({&vocabulary_.start, 1}, 0).at_start;
  require_finite(logits);
  const auto logit_of = [&](const Language& language) { return logits[language.token]; };
  return std::ranges::max_element(vocabulary_.languages, {}, logit_of)->code;
}

std::string WindowDecoder::text_of(std::span<const TokenId> tokens) const {
  std::vector<TokenId> text(tokens.begin(), tokens.end());
  std::erase_if(text, [&](TokenId token) { return token >= vocabulary_.end; });
  return tokenizer_.decode(text);
}

std::vector<TokenId> WindowDecoder::make_prompt(std::string_view language,
                                                std::span<const TokenId> previous) const {
  std::vector<TokenId> prompt =
      vocabulary_.task_prompt(language, options_.task, options_.timestamps);
  // The model was trained with at most half of its positions before the start token.
  const std::int64_t kept = std::min(std::ssize(previous), positions_ / 2 - 1);
  if (kept > 0 && vocabulary_.previous) {
    prompt.insert(prompt.begin(), previous.end() - kept, previous.end());
    prompt.insert(prompt.begin(), *vocabulary_.previous);
  }
  if (std::ssize(prompt) >= positions_) {
    reject("the model's {} positions leave no room after a prompt of {}", positions_,
           prompt.size());
  }
  return prompt;
}

Reading WindowDecoder::read(std::string_view language, std::span<const TokenId> previous) {
  // A loop is likely under the model, so any reading without one is better.
  const auto merit = [](const Reading& r) { return std::pair(!r.repetitive, r.avg_logprob); };
  std::optional<Reading> best;
  for (const double temperature : options_.temperatures) {
    Reading reading = attempt(make_prompt(language, previous), temperature);
    if (reading.trusted() || reading.silent) return reading;
    if (best && repeats_alike(*best, reading)) return *best;
    // Earlier text is the usual cause of a loop.
    if (reading.repetitive) previous = {};
    if (!best || merit(reading) > merit(*best)) best = std::move(reading);
  }
  return *best;
}

Reading WindowDecoder::attempt(std::span<const TokenId> prompt, double temperature) {
  Reading reading{.temperature = temperature};
  const std::size_t start = std::ranges::find(prompt, vocabulary_.start) - prompt.begin();
  const auto [at_start, next] = listener_.prefill(prompt, start);
  require_finite(at_start);
  if (vocabulary_.no_speech) {
    const float log_total = log_sum_exp(at_start, max_of(at_start));
    reading.no_speech_prob = std::exp(at_start[*vocabulary_.no_speech] - log_total);
  }

  const SearchOptions settings{.max_tokens = static_cast<int>(positions_ - std::ssize(prompt)),
                               .timestamps = options_.timestamps,
                               .beams = options_.beam_size,
                               .temperature = temperature};
  const std::unique_ptr<Search> search = make_search(vocabulary_, settings, random_);
  search->advance(next);
  while (!search->done()) search->advance(listener_.step(search->tokens(), search->parents()));

  reading.tokens = search->best().tokens;
  reading.avg_logprob = search->best().logprob / static_cast<double>(reading.tokens.size() + 1);
  reading.compression_ratio = compression_ratio(text_of(reading.tokens));
  reading.ended = std::ssize(reading.tokens) < settings.max_tokens;
  reading.likely = reading.avg_logprob >= options_.min_logprob;
  reading.repetitive = reading.compression_ratio > options_.max_compression_ratio;
  reading.silent = !reading.likely && reading.no_speech_prob > options_.no_speech_threshold;
  return reading;
}

}  // namespace warploom::whisper
