#include "models/whisper/session.h"

#include <algorithm>
#include <cmath>
#include <utility>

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

constexpr int max_beams = 64, max_batch = 4096, max_rows = 1024;

/// The beams that a window usually has at most.
constexpr int usual_beams = 5;

/// Past these, a larger batch gains little.
constexpr std::size_t wide_windows = 32, narrow_windows = 8;
constexpr int wide_encoder_batch = 4;

/// The caches may take this part of the memory, which other models share.
constexpr std::size_t memory_parts = 8;

constexpr auto options = CompileOptions::profile;

Capacity capacity_of(const WhisperConfig& c, DType cache_type, const Device& device, int batch) {
  if (batch < 0 || batch > max_batch) {
    reject("the batch must be from 1 to {}, or 0 to have it chosen, not {}", max_batch, batch);
  }
  const bool is_wide = device.info().name != "cpu";
  const std::size_t window_bytes = 2 * c.decoder.layers * c.width * size_of(cache_type) *
                                   (c.encoder.positions + usual_beams * c.decoder.positions);
  const std::size_t fitting = device.info().memory_bytes / memory_parts / window_bytes;
  const int windows = batch > 0 ? batch
                                : static_cast<int>(std::clamp<std::size_t>(
                                      fitting, 1, is_wide ? wide_windows : narrow_windows));
  return {.windows = windows, .heard_at_once = is_wide ? std::min(windows, wide_encoder_batch) : 1};
}

}  // namespace

void check_beams(int beams) {
  if (beams < 1 || beams > max_beams) {
    reject("the beam size must be from 1 to {}, not {}", max_beams, beams);
  }
}

Session::Session(const WhisperNetwork& network, Vocabulary vocabulary,
                 std::vector<Head> alignment_heads, const Device& device, Precision precision,
                 int batch)
    : graphs_(network, std::move(vocabulary), std::move(alignment_heads),
              choose_cache_type(device, options("decode", precision), network.matrix_type())),
      capacity_(capacity_of(network.config(), graphs_.caches.dtype, device, batch)),
      log_mel_([this] { return graphs_.log_mel(); }, device, {.precision = Precision::f32}),
      encoder_([this] { return graphs_.encoder(); }, device, options("encoder", precision)),
      cross_kv_([this] { return graphs_.cross_kv(); }, device, options("encoder", precision)),
      language_([this] { return graphs_.language(); }, device, options("prefill", precision)),
      score_([this] { return graphs_.score(); }, device, options("prefill", precision)),
      align_([this] { return graphs_.align(); }, device, options("prefill", precision)),
      choice_(
          [this](std::int64_t count, bool samples, bool totals) {
            return graphs_.choice(count, samples, totals, runner_.limits().choices);
          },
          device, {.precision = Precision::f32}),
      runner_(
          [&] {
            WhisperCaches caches = graphs_.caches;
            caches.cross_slots = capacity_.windows + 1;
            generate::Network text = network.for_token_loop(caches);
            text.options = options("decode", precision);
            text.other_state = [this, device](const Port& port) {
              return states_.buffer_for(port, device);
            };
            return text;
          }(),
          device, std::clamp(capacity_.windows * usual_beams, 16, max_rows)) {}

void Session::reset() {
  contexts_.clear();
  asked_ = nullptr;
  runner_.reset();
  states_ = {};
}

template <typename... Form>
Context& Session::context(Functions<Form...>& graph, std::int64_t batch, std::int64_t tokens,
                          Form... form) {
  const Key key{&graph, {batch, tokens, form...}};
  if (const auto found = contexts_.find(key); found != contexts_.end()) return found->second;
  const NamedSizes sizes{
      {"batch", batch}, {"tokens", tokens}, {"cross_slots", capacity_.windows + 1}};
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
  const std::int64_t size = window_size(config());
  samples_.clear();
  for (const Sound& sound : sounds) {
    samples_.insert(samples_.end(), sound.samples.begin(), sound.samples.end());
    samples_.insert(samples_.end(), size - sound.samples.size(), 0);
  }
  Context& features = context(log_mel_, std::ssize(sounds), 0);
  features.set<float>("samples", samples_);
  run(features);
}

void Session::set_features(const Array& features) {
  Buffer(context(log_mel_, features.shape().at(0), 0).buffer("features")).write(features);
}

void Session::encode(std::int64_t batch) {
  Context& encoder = context(encoder_, batch, 0);
  encoder.bind("input_features", context(log_mel_, batch, 0).buffer("features"));
  run(encoder);
  encoded_ = encoder.buffer("last_hidden_state");
}

void Session::fill_cross_caches(std::span<const Sound> sounds) {
  const std::int64_t batch = std::ssize(sounds);
  Context& cross_kv = context(cross_kv_, batch, 0);
  integers_.resize(batch);
  std::ranges::transform(sounds, integers_.begin(), &Sound::window);
  cross_kv.set<std::int32_t>("cross_slots", integers_);
  cross_kv.bind("encoder_hidden_states", encoded_);
  run(cross_kv);
}

/// The padding follows the tokens, which so never see it.
std::span<const TokenId> Session::padded_ids(std::span<const TokenId> tokens) {
  const std::int64_t positions = config().decoder.positions;
  if (std::ssize(tokens) > positions) {
    reject("{} tokens exceed the model's {} positions", tokens.size(), positions);
  }
  integers_.assign(tokens.begin(), tokens.end());
  integers_.resize(padded_size(std::ssize(tokens), positions));
  return integers_;
}

std::span<const float> Session::identify(std::int32_t window,
                                         std::span<const media::Span> phrases) {
  Context& language = context(language_, 1, 0);
  integers_ = {window, 0, static_cast<std::int32_t>(config().encoder.positions)};
  for (const media::Span& phrase : phrases) {
    integers_.push_back(static_cast<std::int32_t>(phrase.begin / samples_per_timestamp));
    integers_.push_back(static_cast<std::int32_t>(phrase.end / samples_per_timestamp));
  }
  integers_.resize(1 + 2 * (1 + most_phrases));
  language.set<std::int32_t>("places", integers_);
  run(language);
  const std::size_t languages = graphs_.vocabulary.languages.size();
  chances_.resize((1 + most_phrases) * languages);
  language.read<float>("chances", chances_);
  return std::span(chances_).first((1 + phrases.size()) * languages);
}

std::vector<float> Session::score(std::int32_t window, std::span<const TokenId> tokens) {
  const std::span<const TokenId> ids = padded_ids(tokens);
  Context& score = context(score_, 1, std::ssize(ids));
  score.set("input_ids", ids);
  score.set<std::int32_t>("window", {&window, 1});
  run(score);
  std::vector<float> logprobs(ids.size());
  score.read<float>("logprobs", logprobs);
  logprobs.resize(tokens.size());
  return logprobs;
}

/// The temperatures, and then the noise of each row.
void Session::draw_noise(std::span<const Question> questions, std::int64_t rows) {
  const std::int64_t count = noise_count(graphs_.vocabulary);
  noise_.assign(rows * (1 + count), 0);
  for (const Question& question : questions) {
    const int row = question.row->first_choice;
    noise_[row] = question.temperature;
    if (question.temperature == 0) continue;
    for (float& value : std::span(noise_).subspan(rows + row * count, count)) {
      // Not a standard distribution, whose values would differ between libraries.
      const double fraction = (static_cast<double>((*question.random)() >> 12) + 0.5) * 0x1p-52;
      value = static_cast<float>(-std::log(-std::log(fraction)));
    }
  }
}

void Session::ask(std::span<const Question> questions) {
  const std::int64_t rows = runner_.logits().type().shape[0];
  const int beams = std::ranges::max(questions, {}, &Question::beams).beams;
  const std::int64_t count = beams > 1 ? beams + 1 : 1;
  const bool samples = std::ranges::max(questions, {}, &Question::temperature).temperature > 0;
  const bool totals = beams > 1 || std::ranges::any_of(questions, &Question::opens);
  Context* const before = std::exchange(asked_, &context(choice_, rows, 1, count, samples, totals));
  if (asked_ != before) {
    asked_->bind("logits", runner_.logits());
    asked_->bind("chosen", runner_.chosen());
  }
  integers_.assign(3 * rows, 0);
  for (const Question& question : questions) {
    const int row = question.row->first_choice;
    integers_[row] = static_cast<std::int32_t>(question.rules->allowed_text());
    integers_[rows + row] = question.rules->allowed_timestamps().begin;
    integers_[2 * rows + row] = question.rules->allowed_timestamps().end;
  }
  asked_->set<std::int32_t>("rules", integers_);
  if (samples) {
    draw_noise(questions, rows);
    asked_->set<float>("temperatures", std::span(noise_).first(rows));
    asked_->set<float>("noise", std::span(noise_).subspan(rows));
  }
  runner_.queue(*asked_);
  tokens_.resize(rows * count);
  scores_.resize(rows * (2 * count + 3));
  choices_.resize(rows);
}

std::span<const Choices> Session::answers() {
  asked_->read<float>("choices", scores_);
  const std::size_t count = tokens_.size() / choices_.size();
  for (std::size_t row = 0; row < choices_.size(); ++row) {
    const std::span scores = std::span(scores_).subspan(row * (2 * count + 3));
    const std::span tokens = std::span(tokens_).subspan(row * count, count);
    std::ranges::transform(scores.first(count), tokens.begin(),
                           [](float id) { return static_cast<TokenId>(id); });
    choices_[row] = {tokens, scores.subspan(count, count), scores[2 * count], scores[2 * count + 1],
                     scores[2 * count + 2]};
  }
  return choices_;
}

Array Session::align(std::int32_t window, std::span<const TokenId> tokens, std::int64_t frames) {
  const std::span<const TokenId> ids = padded_ids(tokens);
  Context& align = context(align_, 1, std::ssize(ids));
  align.set("input_ids", ids);
  align.set<std::int32_t>("places", std::array{window, static_cast<std::int32_t>(tokens.size()),
                                               static_cast<std::int32_t>(frames)});
  run(align);
  return align.read("attention");
}

}  // namespace warploom::whisper
