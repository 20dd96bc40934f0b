#include "models/whisper/session.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "models/whisper/choice.h"
#include "models/whisper/segments.h"

namespace warploom::whisper {
namespace {

/// Each size costs a compilation, and each token of padding costs time in every window. The first
/// holds a prompt without previous text, and the last one with all that it may have.
std::int64_t padded_size(std::int64_t tokens, std::int64_t capacity) {
  for (const std::int64_t size : {std::int64_t{4}, capacity / 8, capacity / 4, capacity / 2 + 4}) {
    if (tokens <= size) return std::min(size, capacity);
  }
  return capacity;
}

}  // namespace

Session::Session(Engine& engine, const Capacity& capacity)
    : engine_(engine), capacity_(capacity), positions_(engine.config().decoder.positions) {}

template <typename... Form>
Context& Session::context(Functions<Form...>& graph, std::int64_t batch, std::int64_t tokens,
                          Form... form) {
  const Key key{&graph, {batch, tokens, form...}};
  if (const auto found = contexts_.find(key); found != contexts_.end()) return found->second;
  // The last slot takes the rows that only pad a step.
  const NamedSizes sizes{{"batch", batch},
                         {"tokens", tokens},
                         {"slots", capacity_.rows + 1},
                         {"cross_slots", capacity_.windows + 1}};
  return contexts_.emplace(key, states_.context_for(graph.at(sizes, form...))).first->second;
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

void Session::extract_features(std::span<const Sound> sounds) {
  const std::int64_t size = window_size(engine_.config());
  samples_.clear();
  for (const Sound& sound : sounds) {
    samples_.insert(samples_.end(), sound.samples.begin(), sound.samples.end());
    samples_.insert(samples_.end(), size - sound.samples.size(), 0);
  }
  Context& features = context(engine_.log_mel, std::ssize(sounds), 0);
  features.set<float>("samples", samples_);
  run(features);
}

void Session::set_features(const Array& features) {
  Buffer(context(engine_.log_mel, features.shape().at(0), 0).buffer("features")).write(features);
}

void Session::encode(std::int64_t batch) {
  Context& encoder = context(engine_.encoder, batch, 0);
  encoder.bind("input_features", context(engine_.log_mel, batch, 0).buffer("features"));
  run(encoder);
  encoded_ = encoder.buffer("last_hidden_state");
}

void Session::fill_cross_caches(std::span<const Sound> sounds) {
  const std::int64_t batch = std::ssize(sounds);
  Context& cross_kv = context(engine_.cross_kv, batch, 0);
  integers_.resize(batch);
  std::ranges::transform(sounds, integers_.begin(), &Sound::window);
  cross_kv.set<std::int32_t>("cross_slots", integers_);
  cross_kv.bind("encoder_hidden_states", encoded_);
  run(cross_kv);
}

/// The padding follows the tokens, which so never see it; later steps overwrite it.
std::span<const TokenId> Session::padded_ids(std::span<const TokenId> tokens) {
  if (std::ssize(tokens) > positions_) {
    reject("{} tokens exceed the model's {} positions", tokens.size(), positions_);
  }
  integers_.assign(tokens.begin(), tokens.end());
  integers_.resize(padded_size(std::ssize(tokens), positions_));
  return integers_;
}

std::span<const float> Session::identify(std::int32_t window,
                                         std::span<const media::Span> phrases) {
  Context& language = context(engine_.language, 1, 0);
  integers_ = {window, 0, static_cast<std::int32_t>(engine_.config().encoder.positions)};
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
  Context& score = context(engine_.score, 1, std::ssize(ids));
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
  Context& prefill = context(engine_.prefill, 1, std::ssize(ids));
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
    const Row spare{.length = static_cast<std::int32_t>((padded - 1 - i) % positions_),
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
  Context& step = context(engine_.step, padded, 1, count, samples);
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
  Context& align = context(engine_.align, 1, std::ssize(ids));
  align.set("input_ids", ids);
  align.set<std::int32_t>("places", std::array{window, static_cast<std::int32_t>(tokens.size()),
                                               static_cast<std::int32_t>(frames)});
  run(align);
  return align.read("attention");
}

}  // namespace warploom::whisper
