#include "models/sam3/model.h"

#include <algorithm>
#include <numeric>

#include "base/check_range.h"
#include "models/common/long_text.h"
#include "models/sam/prompts.h"
#include "models/sam3/encoders.h"
#include "models/sam3/meta_names.h"
#include "models/sam3/phrase_tracker.h"
#include "text/unicode.h"

namespace warploom::sam3 {
namespace {

using Ints = std::vector<std::int32_t>;
using Floats = std::vector<float>;

constexpr std::size_t max_batch = 8;
constexpr std::size_t few_masks = 4, some_masks = 12, max_masks = 24;

/// Four canvases, for each of those three counts.
constexpr std::size_t kept_sizes = 12;

void set_examples(Context& context, const Features& image, std::span<const Concept> prompts,
                  std::int64_t examples) {
  Floats boxes(prompts.size() * examples * 4);
  Ints labels(prompts.size() * examples, padding_label);
  for (std::size_t row = 0; row < prompts.size(); ++row) {
    std::size_t i = row * examples;
    for (const auto& [box, positive] : prompts[row].examples) {
      const auto x0 = static_cast<float>(box.x0 / image.width),
                 y0 = static_cast<float>(box.y0 / image.height);
      const auto x1 = static_cast<float>(box.x1 / image.width),
                 y1 = static_cast<float>(box.y1 / image.height);
      std::ranges::copy(std::array{(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0}, &boxes[4 * i]);
      labels[i++] = positive ? 1 : 0;
    }
  }
  context.set<float>("boxes", boxes);
  context.set<std::int32_t>("labels", labels);
}

/// One row of the "found" that Stages::detect gives.
struct Found {
  static constexpr std::size_t fields = 5;

  float score(std::size_t query) const { return values[query * fields + 4]; }

  Box box(std::size_t query, double width, double height) const {
    const float* corners = &values[query * fields];
    return {corners[0] * width, corners[1] * height, corners[2] * width, corners[3] * height};
  }

  Ints kept(const DetectOptions& options) const {
    Ints queries(values.size() / fields);
    std::iota(queries.begin(), queries.end(), 0);
    std::erase_if(queries, [&](int query) { return score(query) <= options.threshold; });
    std::ranges::stable_sort(queries, std::greater(), [&](int query) { return score(query); });
    if (options.max_objects > 0 && std::ssize(queries) > options.max_objects)
      queries.resize(options.max_objects);
    return queries;
  }

  std::span<const float> values;
};

/// Meta's file comes without a tokenizer, and has CLIP's.
Tokenizer tokenizer_of(const Checkpoint& checkpoint) {
  const bool is_bare =
      has_meta_names(checkpoint.weights()) && !checkpoint.optional_file("tokenizer.json");
  return Tokenizer(is_bare ? Checkpoint("openai/clip-vit-base-patch32") : checkpoint);
}

Network network_of(const Checkpoint& checkpoint) {
  // Refuses a wrong model before its weights are fetched.
  const ModelConfig config(is_metas_file(checkpoint) ? usual_config() : checkpoint.config());
  return {config, checkpoint.weights()};
}

/// Calls `work` with each batch of prompts, and the index of its first.
template <typename Work>
void in_batches(std::span<const Concept> prompts, const Work& work) {
  for (std::size_t first = 0; first < prompts.size(); first += max_batch)
    work(prompts.subspan(first, std::min(max_batch, prompts.size() - first)), first);
}

Found row_of(const Array& results, std::int32_t row) {
  const std::size_t size = results.size() / results.shape()[0];
  return {results.values<float>().subspan(row * size, size)};
}

}  // namespace

Model::Model(const Checkpoint& checkpoint, const Device& device, Precision precision)
    : Model(network_of(checkpoint), device, precision) {
  checkpoint_ = checkpoint;
}

Model::Model(const Network& network, const Device& device, Precision precision)
    : sam::Model(device, precision, network.config().trunk.image_width,
                 network.config().trunk.rows(), usual_anchors),
      stages_(network, maps),
      neck_(std::bind_front(&Stages::detector_neck, &stages_), device, compile_options),
      tracker_neck_(std::bind_front(&Stages::tracker_neck, &stages_), device, compile_options),
      phrases_(std::bind_front(&Stages::phrases, &stages_), device, compile_options),
      pixels_(std::bind_front(&Stages::pixels, &stages_), device, compile_options),
      detect_(std::bind_front(&Stages::detect, &stages_), device, compile_options),
      masks_(std::bind_front(&Stages::masks, &stages_), device, compile_options) {}

void Model::prepare_for_head(Runner& runner, Features& features) const {
  runner.run_neck("tracker_neck", tracker_neck_, features);
}

/// Read on first use, since clicks need none.
Tokenizer Model::tokenizer() const {
  const std::scoped_lock lock(tokenizer_mutex_);
  if (!tokenizer_) tokenizer_ = tokenizer_of(checkpoint_.value());
  return *tokenizer_;
}

Concept Model::tokenize(const ConceptPrompt& prompt) const {
  const bool has_text = !text::trim_start(prompt.text).empty();
  if (!has_text && prompt.examples.empty()) reject("a prompt needs a phrase or an example box");
  // The word with which the model was trained on boxes alone.
  Concept result{.label = has_text ? prompt.text : "visual", .examples = prompt.examples};
  result.ids = tokenizer().encode(ample_start(tokenizer(), result.label, stages_.text_tokens()),
                                  {.add_special = true});
  if (std::ssize(result.ids) > stages_.text_tokens()) {
    reject(
        "the phrase \"{:.100}\" has at least {} tokens, and the model takes {}; use a short noun "
        "phrase",
        result.label, result.ids.size(), stages_.text_tokens());
  }
  return result;
}

std::vector<SegmentedObject> Model::detect(const EncodedImage& image,
                                           const std::vector<ConceptPrompt>& prompts,
                                           const DetectOptions& options) const {
  check_range("the threshold", options.threshold, 0, 1);
  if (options.max_objects < 0) reject("max_objects cannot be {}", options.max_objects);
  Features& features = features_of(image);
  std::vector<Concept> concepts;
  for (const ConceptPrompt& prompt : prompts) {
    for (const ExampleBox& example : prompt.examples)
      check_box(example.box, features.width, features.height);
    concepts.push_back(tokenize(prompt));
  }
  return with_runner([&](Runner& runner) { return detect(runner, features, concepts, options); });
}

std::vector<SegmentedObject> Model::detect(Runner& runner, Features& features,
                                           std::span<const Concept> prompts,
                                           const DetectOptions& options) const {
  std::vector<SegmentedObject> objects;
  in_batches(prompts, [&](std::span<const Concept> batch, std::size_t /*first*/) {
    const Array results = find(runner, features, batch, false);
    for (std::int32_t row = 0; row < std::ssize(batch); ++row) {
      const Found found = row_of(results, row);
      const Ints kept = found.kept(options);
      auto query = kept.begin();
      const auto take = [&](Context& stage, std::size_t count) {
        for (const Array& bits : runner.run_canvas(stage, features, count)) {
          objects.push_back({batch[row].label, found.score(*query),
                             found.box(*query, features.width, features.height),
                             BinaryMask(features.width, features.height, bits)});
          ++query;
        }
      };
      for_masks_of(runner, features, std::ssize(batch), row, kept, true, take);
    }
  });
  return objects;
}

std::vector<Detection> Model::detect_logits(Runner& runner, Features& features,
                                            std::span<const Concept> phrases, bool are_known,
                                            const DetectOptions& options) const {
  std::vector<Detection> detections;
  in_batches(phrases, [&](std::span<const Concept> batch, std::size_t first) {
    const Array results = find(runner, features, batch, are_known && phrases.size() <= max_batch);
    for (std::int32_t row = 0; row < std::ssize(batch); ++row) {
      const Found found = row_of(results, row);
      Ints kept = found.kept(options);
      std::ranges::sort(kept);
      auto query = kept.begin();
      const auto take = [&](Context& stage, std::size_t count) {
        stage.run();
        const Buffer& logits = stage.buffer("logits");
        const std::size_t pixels = logits.type().shape[1] * logits.type().shape[2];
        Floats all(count * pixels);
        logits.read_first<float>(all);
        for (auto from = all.begin(); from != all.end(); from += pixels)
          detections.push_back({first + row, found.score(*query++), Floats(from, from + pixels)});
      };
      for_masks_of(runner, features, std::ssize(batch), row, kept, false, take);
    }
  });
  return detections;
}

Array Model::find(Runner& runner, Features& features, std::span<const Concept> prompts,
                  bool are_known) const {
  runner.run_neck("neck", neck_, features);
  Ints ids, lengths;
  std::size_t most_examples = 0;
  for (const Concept& prompt : prompts) {
    ids.insert(ids.end(), prompt.ids.begin(), prompt.ids.end());
    lengths.push_back(static_cast<std::int32_t>(prompt.ids.size()));
    ids.resize(lengths.size() * stages_.text_tokens());
    most_examples = std::max(most_examples, prompt.examples.size());
  }
  const std::int64_t rows = std::ssize(prompts),
                     examples = most_examples > 0 ? padded(most_examples, 4) : 0;
  if (!are_known) {
    Context& encoder = runner.compiled("phrases", phrases_, {{"prompts", rows}}, features);
    encoder.set<std::int32_t>("ids", ids);
    encoder.set<std::int32_t>("lengths", lengths);
    encoder.run();
  }
  Context& detector = runner.compiled(
      "detect", detect_, {{"prompts", rows}, {"examples", examples}}, features, examples > 0);
  detector.set<std::int32_t>("lengths", lengths);
  if (examples > 0) set_examples(detector, features, prompts, examples);
  detector.run();
  Array results = detector.read("found");
  check_scores(results);
  return results;
}

void Model::for_masks_of(Runner& runner, Features& features, std::int64_t prompts, std::int32_t row,
                         std::span<const std::int32_t> queries, bool on_canvas,
                         const std::function<void(Context&, std::size_t)>& take) const {
  if (queries.empty()) return;
  Context& pixels = runner.compiled("pixels", pixels_, {{"prompts", prompts}}, features);
  pixels.set<std::int32_t>("row", std::array{row});
  pixels.run();

  NamedSizes sizes = on_canvas ? canvas_for(features) : NamedSizes();
  while (!queries.empty()) {
    const std::size_t count = std::min(queries.size(), max_masks);
    Ints kept(queries.begin(), queries.begin() + count);
    kept.resize(count <= few_masks ? few_masks : count <= some_masks ? some_masks : max_masks);
    sizes["masks"] = std::ssize(kept);
    Context& stage = runner.planned("masks", masks_, sizes, kept_sizes, features, on_canvas);
    stage.set<std::int32_t>("kept", kept);
    take(stage, count);
    queries = queries.subspan(count);
  }
}

std::unique_ptr<Tracker> Model::tracker_on(std::shared_ptr<Runner> runner,
                                           const TrackerOptions& options) const {
  if (options.phrases.empty()) return sam::Model::tracker_on(std::move(runner), options);
  TrackingRules rules(stages_.config().source);
  if (options.threshold) {
    check_range("the threshold", *options.threshold, 0, 1);
    rules.set_threshold(*options.threshold);
  }
  if (options.max_objects < 0) reject("max_objects cannot be {}", options.max_objects);
  if (options.max_objects > 0) rules.max_objects = options.max_objects;
  rules.holds_back = options.hold_back;
  std::vector<Concept> phrases;
  for (const std::string& text : options.phrases) {
    if (std::ranges::count(phrases, text, &Concept::label) == 0)
      phrases.push_back(tokenize({text}));
  }
  return make_phrase_tracker(std::static_pointer_cast<const Model>(shared_from_this()),
                             std::move(runner), std::move(phrases), rules, options.length);
}

}  // namespace warploom::sam3
