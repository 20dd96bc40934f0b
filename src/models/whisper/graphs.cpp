#include "models/whisper/graphs.h"

#include <algorithm>

#include "media/log_mel.h"
#include "models/whisper/alignment.h"
#include "models/whisper/choice.h"
#include "models/whisper/listener.h"
#include "models/whisper/segments.h"

namespace warploom::whisper {
namespace {

Tensor element(const Tensor& list, std::int64_t index) { return slice(list, 0, index, index + 1); }

}  // namespace

Graphs::Graphs(WhisperNetwork whole, Vocabulary tokens, std::vector<Head> heads, DType cache_type)
    : network(std::move(whole)),
      vocabulary(std::move(tokens)),
      alignment_heads(std::move(heads)),
      caches{.dtype = cache_type,
             .cross_slots = "cross_slots",
             .frames = network.config().encoder.positions} {}

Graph Graphs::log_mel() const {
  const Tensor samples = input("samples", DType::f32, {"batch", window_size(network.config())});
  const LogMelOptions options{.bins = static_cast<int>(network.config().mel_bins)};
  return Graph().output("features", media::log_mel(samples, options));
}

Graph Graphs::encoder() const { return network.encoder("batch", network.config().mel_frames()); }

Graph Graphs::cross_kv() const { return network.cross_kv("batch", caches); }

Graph Graphs::language() const {
  // Hiding the other frames would also hide those on which idle heads rest, and give noise.
  constexpr double elsewhere = -5;
  constexpr int rows = 1 + most_phrases;
  const Vocabulary& v = vocabulary;
  const Tensor places = input("places", DType::i32, {1 + 2 * rows});
  const Tensor edges = reshape(slice(places, 0, 1, places.size(0)), {rows, 2});
  const Tensor frames = arange(caches.frames);
  const Tensor inside =
      logical_and(frames >= slice(edges, 1, 0, 1), frames < slice(edges, 1, 1, 2));
  std::vector<TokenId> tokens(v.languages.size());
  std::ranges::transform(v.languages, tokens.begin(), &Language::token);
  return Graph().output(
      "chances",
      softmax(network.opening_logits(caches, v.start, constant(Array({std::ssize(tokens)}, tokens)),
                                     where(inside, 0.0, elsewhere), element(places, 0))));
}

Graph Graphs::score() const {
  const Dim tokens = "tokens";
  const Tensor ids = input("input_ids", DType::i32, {1, tokens});
  const Tensor all = network.text_logits(caches, ids, input("window", DType::i32, {1}));
  const Tensor logits = slice(reshape(all, {tokens, -1}), 0, 0, tokens - 1);
  const Tensor next = reshape(slice(ids, 1, 1, tokens), {-1, 1});
  return Graph().output("logprobs",
                        pad(take_along(logits, next, 1) - log_sum_exp(logits), 0, 1, 0));
}

Graph Graphs::choice(std::int64_t count, bool samples, bool totals, std::int64_t most_rows) const {
  const Dim batch = "batch";
  const Tensor logits =
      reshape(input("logits", DType::f32, {batch, 1, network.config().vocabulary, 1}), {batch, -1});
  const Tensor rules = input("rules", DType::i32, {3, batch});
  const auto rule = [&](int index) { return reshape(element(rules, index), {batch}); };
  ChoiceInputs inputs{rule(0), rule(1), rule(2)};
  if (samples) {
    inputs.temperature = input("temperatures", DType::f32, {batch});
    inputs.noise = input("noise", DType::f32, {batch, noise_count(vocabulary)});
  }
  const ChoiceOutputs chosen = choose(logits, vocabulary, inputs, count);
  const TokenId no_speech = vocabulary.no_speech.value_or(vocabulary.start);
  // Logits that are not finite may give any place, and the next step must still find a token.
  const Tensor first = minimum(slice(chosen.tokens, 1, 0, 1), network.config().vocabulary - 1);
  const Tensor best = reshape(cast(first, DType::i32), {1, 1, -1, 1});
  return Graph()
      .update(cache_write(state("chosen", DType::i32, {1, 1, most_rows, 1}), best,
                          full({1}, 0, DType::i32)))
      .output("choices", concat({cast(chosen.tokens, DType::f32), chosen.logits, chosen.log_total,
                                 totals ? log_sum_exp(logits) : chosen.log_total,
                                 slice(logits, 1, no_speech, no_speech + 1)},
                                1));
}

Graph Graphs::align() const {
  const Dim tokens = "tokens";
  const Tensor places = input("places", DType::i32, {3});
  const std::vector<Tensor> scores = network.audio_scores(
      caches, input("input_ids", DType::i32, {1, tokens}), element(places, 0), alignment_heads);
  return Graph().output("attention",
                        mean_attention(scores, element(places, 1), element(places, 2)));
}

}  // namespace warploom::whisper
