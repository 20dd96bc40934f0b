#include "models/whisper/session.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "media/log_mel.h"
#include "models/whisper/alignment.h"
#include "models/whisper/choice.h"
#include "models/whisper/segments.h"
#include "warploom/ops.h"

namespace warploom::whisper {
namespace {

/// The rows of a step go to the device in one copy, as [field, row].
namespace field {
enum : std::uint8_t {
  token,
  length,
  window,
  slot,
  shared,
  shared_slot,
  parent_slot,
  allowed_text,
  first_timestamp,
  end_timestamp,
  count
};
}  // namespace field

/// Each size costs a compilation, and each token of padding costs time in every window. The first
/// holds a prompt without previous text, and the last one with all that it may have.
std::int64_t padded_size(std::int64_t tokens, std::int64_t capacity) {
  for (const std::int64_t size : {std::int64_t{4}, capacity / 8, capacity / 4, capacity / 2 + 4}) {
    if (tokens <= size) return std::min(size, capacity);
  }
  return capacity;
}

Tensor element(const Tensor& list, std::int64_t index) { return slice(list, 0, index, index + 1); }

Graph prefill_graph(const Engine& engine, const WhisperCaches& caches, std::int64_t tokens) {
  const Tensor places = input("places", DType::i32, {3});
  const Tensor zero = full({1}, 0, DType::i32);
  Flow flow = engine.network().continue_text(
      caches, {{"input_ids", input("input_ids", DType::i32, {1, tokens})},
               {"positions", zero},
               {"cache_lengths", zero},
               {"cross_slots", element(places, 0)},
               {"slots", element(places, 1)},
               {"logit_indices", unsqueeze(element(places, 2), 0)}});
  const Vocabulary& v = engine.vocabulary();
  const TokenId no_speech = v.no_speech.value_or(v.start);
  const Tensor logits = reshape(flow.value(), {1, -1});
  return flow
      .output("no_speech", exp(slice(logits, 1, no_speech, no_speech + 1) - log_sum_exp(logits)))
      .graph();
}

/// "places" holds the window, and then the first and the end frame of each row.
Graph language_graph(const Engine& engine, const WhisperCaches& caches) {
  // Hiding the other frames would also hide those on which idle heads rest, and give noise.
  constexpr double elsewhere = -5;
  constexpr int rows = 1 + most_phrases;
  const Vocabulary& v = engine.vocabulary();
  const Tensor places = input("places", DType::i32, {1 + 2 * rows});
  const Tensor edges = reshape(slice(places, 0, 1, places.size(0)), {rows, 2});
  const Tensor frames = arange(caches.frames);
  const Tensor inside =
      logical_and(frames >= slice(edges, 1, 0, 1), frames < slice(edges, 1, 1, 2));
  std::vector<TokenId> tokens(v.languages.size());
  std::ranges::transform(v.languages, tokens.begin(), &Language::token);
  return Graph().output("chances",
                        softmax(engine.network().opening_logits(
                            caches, v.start, constant(Array({std::ssize(tokens)}, tokens)),
                            where(inside, 0.0, elsewhere), element(places, 0))));
}

Graph score_graph(const Engine& engine, const WhisperCaches& caches, std::int64_t tokens) {
  const Tensor ids = input("input_ids", DType::i32, {1, tokens});
  const Tensor all = engine.network().text_logits(caches, ids, input("window", DType::i32, {1}));
  const Tensor logits = slice(reshape(all, {tokens, -1}), 0, 0, tokens - 1);
  const Tensor next = reshape(slice(ids, 1, 1, tokens), {-1, 1});
  return Graph().output("logprobs",
                        pad(take_along(logits, next, 1) - log_sum_exp(logits), 0, 1, 0));
}

/// A row writes each new token to its own slot, where it stays. Reordering beams so copies only the
/// table that says which slot holds each of a row's tokens.
Tensor follow_parents(const Tensor& lineages, const Tensor& rows) {
  const auto of = [&](int index) { return reshape(element(rows, index), {-1, 1}); };
  const Tensor positions = arange(lineages.size(3));
  const Tensor inherited =
      reshape(gather(lineages, of(field::parent_slot)), {rows.size(1), lineages.size(3)});
  return where(positions < of(field::shared), of(field::shared_slot),
               where(positions < of(field::length), inherited, of(field::slot)));
}

Graph step_graph(const Engine& engine, const WhisperCaches& caches, std::int64_t batch,
                 std::int64_t count, bool samples) {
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
  Flow flow = engine.network().continue_text(caches, values);

  ChoiceInputs inputs{of(field::allowed_text), of(field::first_timestamp),
                      of(field::end_timestamp)};
  if (samples) {
    inputs.temperature = input("temperatures", DType::f32, {batch});
    inputs.noise = input("noise", DType::f32, {batch, noise_count(engine.vocabulary())});
  }
  const Tensor logits = reshape(flow.value(), {batch, -1});
  const ChoiceOutputs chosen = choose(logits, engine.vocabulary(), inputs, count);
  const Tensor total_of_all = key_slots ? log_sum_exp(logits) : chosen.log_total;
  if (key_slots) {
    flow.update(cache_write(lineages, reshape(key_slots, {batch, 1, 1, -1}),
                            full({batch}, 0, DType::i32), of(field::slot)));
  }
  return flow.output("tokens", chosen.tokens)
      .output("scores", concat({chosen.logits, chosen.log_total, total_of_all}, 1))
      .graph();
}

Graph align_graph(const Engine& engine, const WhisperCaches& caches, std::int64_t tokens) {
  const Tensor places = input("places", DType::i32, {3});
  const std::vector<Tensor> scores =
      engine.network().audio_scores(caches, input("input_ids", DType::i32, {1, tokens}),
                                    element(places, 0), engine.alignment_heads());
  return Graph().output("attention",
                        mean_attention(scores, element(places, 1), element(places, 2)));
}

}  // namespace

// The last slot takes the rows that only pad a step.
Session::Session(Engine& engine, const Capacity& capacity)
    : engine_(engine),
      capacity_(capacity),
      caches_{.dtype = engine.cache_dtype(),
              .slots = capacity.rows + 1,
              .capacity = engine.config().decoder.positions,
              .cross_slots = capacity.windows + 1,
              .frames = engine.config().encoder.positions} {}

/// An empty `profile` asks for true f32.
template <typename Build>
Context& Session::context(std::string_view name, const Sizes& sizes, std::string_view profile,
                          const Build& build) {
  if (const auto found = contexts_.find({name, sizes}); found != contexts_.end()) {
    return found->second;
  }
  const Executable executable = engine_.executable(
      fmt::format("{} {} {} in {} {}", name, sizes[0], sizes[1], caches_.slots,
                  caches_.cross_slots),
      profile.empty() ? CompileOptions{Precision::f32} : engine_.options(profile), build);
  return contexts_.emplace(std::pair(name, sizes), states_.context_for(executable)).first->second;
}

void Session::run(Context& context) {
  last_ = &context;
  context.run();
}

// Only two sizes of batch are compiled.
void Session::hear(std::span<const Sound> sounds) {
  while (!sounds.empty()) {
    const int batch = std::ssize(sounds) < capacity_.heard_at_once ? 1 : capacity_.heard_at_once;
    extract_features(sounds.first(batch));
    encode(batch);
    fill_cross_caches(sounds.first(batch));
    sounds = sounds.subspan(batch);
  }
}

Context& Session::feature_context(std::int64_t batch) {
  return context("log_mel", {batch}, "", [&] {
    const Tensor samples = input("samples", DType::f32, {batch, window_size(engine_.config())});
    const LogMelOptions options{.bins = static_cast<int>(engine_.config().mel_bins)};
    return Graph().output("features", media::log_mel(samples, options));
  });
}

void Session::extract_features(std::span<const Sound> sounds) {
  const std::int64_t size = window_size(engine_.config());
  samples_.clear();
  for (const Sound& sound : sounds) {
    samples_.insert(samples_.end(), sound.samples.begin(), sound.samples.end());
    samples_.insert(samples_.end(), size - sound.samples.size(), 0);
  }
  Context& features = feature_context(std::ssize(sounds));
  features.set<float>("samples", samples_);
  run(features);
}

void Session::set_features(const Array& features) {
  Buffer(feature_context(features.shape().at(0)).buffer("features")).write(features);
}

void Session::encode(std::int64_t batch) {
  Context& encoder = context("encoder", {batch}, "encoder", [&] {
    return engine_.network().encoder(batch, engine_.config().mel_frames());
  });
  encoder.bind("input_features", feature_context(batch).buffer("features"));
  run(encoder);
  encoded_ = encoder.buffer("last_hidden_state");
}

void Session::fill_cross_caches(std::span<const Sound> sounds) {
  const std::int64_t batch = std::ssize(sounds);
  Context& cross_kv = context("cross_kv", {batch}, "encoder",
                              [&] { return engine_.network().cross_kv(batch, caches_); });
  integers_.resize(batch);
  std::ranges::transform(sounds, integers_.begin(), &Sound::window);
  cross_kv.set<std::int32_t>("cross_slots", integers_);
  cross_kv.bind("encoder_hidden_states", encoded_);
  run(cross_kv);
}

/// The padding follows the tokens, which so never see it; later steps overwrite it.
std::span<const TokenId> Session::padded_ids(std::span<const TokenId> tokens) {
  if (std::ssize(tokens) > caches_.capacity) {
    reject("{} tokens exceed the model's {} positions", tokens.size(), caches_.capacity);
  }
  integers_.assign(tokens.begin(), tokens.end());
  integers_.resize(padded_size(std::ssize(tokens), caches_.capacity));
  return integers_;
}

std::span<const float> Session::identify(std::int32_t window,
                                         std::span<const media::Span> phrases) {
  Context& language =
      context("language", {}, "prefill", [&] { return language_graph(engine_, caches_); });
  integers_ = {window, 0, static_cast<std::int32_t>(caches_.frames)};
  for (const media::Span& phrase : phrases) {
    integers_.push_back(static_cast<std::int32_t>(phrase.begin / samples_per_timestamp));
    integers_.push_back(static_cast<std::int32_t>(phrase.end / samples_per_timestamp));
  }
  integers_.resize(1 + 2 * (1 + most_phrases));
  language.set<std::int32_t>("places", integers_);
  run(language);
  const std::size_t languages = engine_.vocabulary().languages.size();
  chances_.resize((1 + most_phrases) * languages);
  language.read<float>("chances", chances_);
  return std::span(chances_).first((1 + phrases.size()) * languages);
}

std::vector<float> Session::score(std::int32_t window, std::span<const TokenId> tokens) {
  const std::span<const TokenId> ids = padded_ids(tokens);
  Context& score = context("score", {std::ssize(ids)}, "prefill",
                           [&] { return score_graph(engine_, caches_, std::ssize(ids)); });
  score.set("input_ids", ids);
  score.set<std::int32_t>("window", {&window, 1});
  run(score);
  std::vector<float> logprobs(ids.size());
  score.read<float>("logprobs", logprobs);
  logprobs.resize(tokens.size());
  return logprobs;
}

float Session::prefill(std::int32_t window, std::int32_t slot, std::span<const TokenId> prompt,
                       std::size_t start) {
  const std::span<const TokenId> ids = padded_ids(prompt);
  Context& prefill = context("prefill", {std::ssize(ids)}, "prefill",
                             [&] { return prefill_graph(engine_, caches_, std::ssize(ids)); });
  prefill.set("input_ids", ids);
  prefill.set<std::int32_t>("places", std::array{window, slot, static_cast<std::int32_t>(start)});
  run(prefill);
  float no_speech = 0;
  prefill.read<float>("no_speech", {&no_speech, 1});
  return no_speech;
}

void Session::describe_rows(std::span<const Row> rows, std::int64_t padded) {
  integers_.resize(field::count * padded);
  for (std::int64_t i = 0; i < padded; ++i) {
    const Row spare{.length = static_cast<std::int32_t>((padded - 1 - i) % caches_.capacity),
                    .window = rows.back().window,
                    .slot = capacity_.rows,
                    .rules = rows.back().rules};
    const Row& row = i < std::ssize(rows) ? rows[i] : spare;
    const Rules::Range timestamps = row.rules->allowed_timestamps();
    const std::array<std::int32_t, field::count> fields = {
        row.token,        row.length,
        row.window,       row.slot,
        row.shared,       row.shared_slot,
        row.parent_slot,  static_cast<std::int32_t>(row.rules->allowed_text()),
        timestamps.begin, timestamps.end};
    for (std::size_t f = 0; f < fields.size(); ++f) integers_[f * padded + i] = fields[f];
  }
}

/// The temperatures, and then the noise of each row.
void Session::draw_noise(std::span<const Row> rows, std::int64_t padded) {
  const std::int64_t count = noise_count(engine_.vocabulary());
  noise_.assign(padded * (1 + count), 0);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    noise_[i] = rows[i].temperature;
    if (rows[i].temperature == 0) continue;
    for (float& value : std::span(noise_).subspan(padded + i * count, count)) {
      // Not a standard distribution, whose values would differ between libraries.
      const double fraction = (static_cast<double>((*rows[i].random)() >> 12) + 0.5) * 0x1p-52;
      value = static_cast<float>(-std::log(-std::log(fraction)));
    }
  }
}

std::span<const Choices> Session::step(std::span<const Row> rows, int beams) {
  std::int64_t padded = beams;
  while (padded < std::ssize(rows)) padded *= 2;
  padded = std::min<std::int64_t>(padded, capacity_.rows);
  const std::int64_t count = beams > 1 ? beams + 1 : 1;
  const bool samples =
      std::ranges::any_of(rows, [](const Row& row) { return row.temperature > 0; });
  Context& step = context(samples ? "sampling step" : "step", {padded, count}, "decode",
                          [&] { return step_graph(engine_, caches_, padded, count, samples); });
  describe_rows(rows, padded);
  step.set<std::int32_t>("rows", integers_);
  if (samples) {
    draw_noise(rows, padded);
    step.set<float>("temperatures", std::span(noise_).first(padded));
    step.set<float>("noise", std::span(noise_).subspan(padded));
  }
  run(step);

  tokens_.resize(padded * count);
  scores_.resize(padded * (count + 2));
  step.read<TokenId>("tokens", tokens_);
  step.read<float>("scores", scores_);
  choices_.resize(padded);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const auto scores = std::span(scores_).subspan(i * (count + 2));
    choices_[i] = {std::span(tokens_).subspan(i * count, count), scores.first(count), scores[count],
                   scores[count + 1]};
  }
  return std::span(choices_).first(rows.size());
}

Array Session::align(std::int32_t window, std::span<const TokenId> tokens, std::int64_t frames) {
  const std::span<const TokenId> ids = padded_ids(tokens);
  Context& align = context("align", {std::ssize(ids)}, "prefill",
                           [&] { return align_graph(engine_, caches_, std::ssize(ids)); });
  align.set("input_ids", ids);
  align.set<std::int32_t>("places", std::array{window, static_cast<std::int32_t>(tokens.size()),
                                               static_cast<std::int32_t>(frames)});
  run(align);
  return align.read("attention");
}

}  // namespace warploom::whisper
