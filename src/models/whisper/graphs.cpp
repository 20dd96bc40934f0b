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

/// A row writes each new token to its own slot, where it stays. Reordering beams so copies only the
/// table that says which slot holds each of a row's tokens.
Tensor follow_parents(const Tensor& lineages, const Tensor& rows) {
  const auto of = [&](int index) { return reshape(element(rows, index), {-1, 1}); };
  const Tensor positions = arange(lineages.size(3));
  const Tensor inherited =
      reshape(gather(lineages, of(field::parent_slot)), {rows.dim(1), lineages.size(3)});
  return where(positions < of(field::shared), of(field::shared_slot),
               where(positions < of(field::length), inherited, of(field::slot)));
}

}  // namespace

Graphs::Graphs(WhisperNetwork whole, Vocabulary tokens, std::vector<Head> heads, DType cache_type)
    : network(std::move(whole)),
      vocabulary(std::move(tokens)),
      alignment_heads(std::move(heads)),
      caches{.dtype = cache_type,
             .slots = "slots",
             .capacity = network.config().decoder.positions,
             .cross_slots = "cross_slots",
             .frames = network.config().encoder.positions} {}

Graph Graphs::log_mel() const {
  const Tensor samples = input("samples", DType::f32, {"batch", window_size(network.config())});
  const LogMelOptions options{.bins = static_cast<int>(network.config().mel_bins)};
  return Graph().output("features", media::log_mel(samples, options));
}

Graph Graphs::encoder() const { return network.encoder("batch", network.config().mel_frames()); }

Graph Graphs::cross_kv() const { return network.cross_kv("batch", caches); }

Graph Graphs::prefill() const {
  const Dim tokens = "tokens";
  const Tensor places = input("places", DType::i32, {3});
  const Tensor zero = full({1}, 0, DType::i32);
  Flow flow =
      network.continue_text(caches, {{"input_ids", input("input_ids", DType::i32, {1, tokens})},
                                     {"positions", zero},
                                     {"cache_lengths", zero},
                                     {"cross_slots", element(places, 0)},
                                     {"slots", element(places, 1)},
                                     {"logit_indices", unsqueeze(element(places, 2), 0)}});
  const Vocabulary& v = vocabulary;
  const TokenId no_speech = v.no_speech.value_or(v.start);
  const Tensor logits = reshape(flow.value(), {1, -1});
  return flow
      .output("no_speech", exp(slice(logits, 1, no_speech, no_speech + 1) - log_sum_exp(logits)))
      .graph();
}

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

Graph Graphs::step(std::int64_t count, bool samples) const {
  const Dim batch = "batch";
  const Tensor rows = input("rows", DType::i32, {field::count, batch});
  const auto of = [&](int index) { return reshape(element(rows, index), {batch}); };
  const Tensor lineages = state("lineages", DType::i32, {caches.slots, 1, 1, caches.capacity});
  const Tensor key_slots = count > 1 ? follow_parents(lineages, rows) : Tensor();
  std::vector<NamedTensor> values = {{"input_ids", unsqueeze(of(field::token), 1)},
                                     {"positions", of(field::length)},
                                     {"cache_lengths", of(field::length)},
                                     {"slots", of(field::slot)},
                                     {"cross_slots", of(field::window)}};
  if (key_slots) values.push_back({"key_slots", key_slots});
  Flow flow = network.continue_text(caches, values);

  ChoiceInputs inputs{of(field::allowed_text), of(field::first_timestamp),
                      of(field::end_timestamp)};
  if (samples) {
    inputs.temperature = input("temperatures", DType::f32, {batch});
    inputs.noise = input("noise", DType::f32, {batch, noise_count(vocabulary)});
  }
  const Tensor logits = reshape(flow.value(), {batch, -1});
  const ChoiceOutputs chosen = choose(logits, vocabulary, inputs, count);
  const Tensor total_of_all = key_slots ? log_sum_exp(logits) : chosen.log_total;
  if (key_slots) {
    flow.update(cache_write(lineages, reshape(key_slots, {batch, 1, 1, -1}),
                            full({batch}, 0, DType::i32), of(field::slot)));
  }
  return flow.output("tokens", chosen.tokens)
      .output("scores", concat({chosen.logits, chosen.log_total, total_of_all}, 1))
      .graph();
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
