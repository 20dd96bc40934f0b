#include "warploom/sam3.h"

#include "base/check_range.h"
#include "models/common/long_text.h"
#include "models/sam3/meta_names.h"
#include "models/sam3/session.h"
#include "text/unicode.h"
#include "warploom/tokenizer.h"

namespace warploom {
namespace {

/// Keeps what is slow to set up for the next caller. Thread-safe.
template <typename T>
class Pool {
 public:
  template <typename... Arguments>
  std::unique_ptr<T> take(Arguments&... arguments) {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return std::make_unique<T>(arguments...);
    std::unique_ptr<T> item = std::move(idle_.back());
    idle_.pop_back();
    return item;
  }

  void keep(std::unique_ptr<T> item) {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < most_idle) idle_.push_back(std::move(item));
  }

 private:
  static constexpr std::size_t most_idle = 4;

  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_;
};

/// Written so that a NaN is outside.
bool is_inside(double x, double y, const sam3::Features& image) {
  return x >= 0 && y >= 0 && x <= image.width && y <= image.height;
}

void check_box(const Box& box, const sam3::Features& image) {
  if (is_inside(box.x0, box.y0, image) && is_inside(box.x1, box.y1, image) && box.x0 < box.x1 &&
      box.y0 < box.y1) {
    return;
  }
  reject(
      "the box {},{},{},{} must be x0,y0,x1,y1 in pixels, with x0 < x1 and y0 < y1, inside the "
      "{}x{} image",
      box.x0, box.y0, box.x1, box.y1, image.width, image.height);
}

void check_prompt(const ObjectPrompt& prompt, const sam3::Features& image) {
  if (prompt.points.empty() && !prompt.box && !prompt.mask) {
    reject("selecting an object takes a point, a box or a mask");
  }
  for (const Click& point : prompt.points) {
    if (!is_inside(point.x, point.y, image)) {
      reject("the point {},{} is outside the {}x{} image", point.x, point.y, image.width,
             image.height);
    }
  }
  if (prompt.box) check_box(*prompt.box, image);
}

/// Meta's file comes without a tokenizer, and has CLIP's.
Tokenizer tokenizer_of(const Checkpoint& checkpoint) {
  const bool is_bare =
      sam3::has_meta_names(checkpoint.weights()) && !checkpoint.optional_file("tokenizer.json");
  return Tokenizer(is_bare ? Checkpoint("openai/clip-vit-base-patch32") : checkpoint);
}

sam3::Network network_of(const Checkpoint& checkpoint) {
  // Refuses a wrong model before its weights are fetched.
  const sam3::ModelConfig config(sam3::is_metas_file(checkpoint) ? sam3::usual_config()
                                                                 : checkpoint.config());
  return {config, checkpoint.weights()};
}

}  // namespace

struct Sam3::State {
  State(const Checkpoint& checkpoint, const Device& device, Precision precision)
      : checkpoint(checkpoint), engine(network_of(checkpoint), device, precision) {}

  template <typename Work>
  auto with_session(const Work& work) {
    std::unique_ptr<sam3::Session> session = sessions.take(engine);
    auto result = work(*session);
    sessions.keep(std::move(session));
    return result;
  }

  /// Read on first use, since clicks need none.
  Tokenizer tokenizer() {
    const std::scoped_lock lock(mutex);
    if (!loaded_tokenizer) loaded_tokenizer = tokenizer_of(checkpoint);
    return *loaded_tokenizer;
  }

  sam3::Concept tokenize(const ConceptPrompt& prompt) {
    const bool has_text = !text::trim_start(prompt.text).empty();
    if (!has_text && prompt.examples.empty()) reject("a prompt needs a phrase or an example box");
    // The word with which the model was trained on boxes alone.
    sam3::Concept result{.label = has_text ? prompt.text : "visual", .examples = prompt.examples};
    result.ids = tokenizer().encode(
        ample_start(tokenizer(), result.label, engine.stages.text_tokens()), {.add_special = true});
    if (std::ssize(result.ids) > engine.stages.text_tokens()) {
      reject(
          "the phrase \"{:.100}\" has at least {} tokens, and the model takes {}; use a short noun "
          "phrase",
          result.label, result.ids.size(), engine.stages.text_tokens());
    }
    return result;
  }

  sam3::Features& features_of(const EncodedImage& image) const;

  Checkpoint checkpoint;
  sam3::Engine engine;
  Pool<sam3::Session> sessions;
  Pool<sam3::Features> spare_features;
  std::mutex mutex;
  std::optional<Tokenizer> loaded_tokenizer;
};

struct Sam3::EncodedImage::State {
  explicit State(std::shared_ptr<Sam3::State> owner)
      : model(std::move(owner)), features(model->spare_features.take()) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { model->spare_features.keep(std::move(features)); }

  std::shared_ptr<Sam3::State> model;
  std::unique_ptr<sam3::Features> features;
};

sam3::Features& Sam3::State::features_of(const EncodedImage& image) const {
  if (image.state_->model.get() != this) reject("the image was encoded by another model");
  return *image.state_->features;
}

int Sam3::EncodedImage::width() const { return state_->features->width; }
int Sam3::EncodedImage::height() const { return state_->features->height; }

Sam3::Sam3(const Checkpoint& checkpoint, const Device& device, const Sam3Options& options)
    : state_(std::make_shared<State>(checkpoint, device, options.precision)) {}

Sam3::EncodedImage Sam3::encode(const Image& image) const {
  return state_->with_session([&](sam3::Session& session) {
    EncodedImage encoded(std::make_shared<EncodedImage::State>(state_));
    session.encode(image, state_->features_of(encoded));
    return encoded;
  });
}

std::vector<SegmentedObject> Sam3::detect(const EncodedImage& image,
                                          const std::vector<ConceptPrompt>& prompts,
                                          const DetectOptions& options) const {
  check_range("the threshold", options.threshold, 0, 1);
  if (options.max_objects < 0) reject("max_objects cannot be {}", options.max_objects);
  sam3::Features& features = state_->features_of(image);
  std::vector<sam3::Concept> concepts;
  for (const ConceptPrompt& prompt : prompts) {
    for (const ExampleBox& example : prompt.examples) check_box(example.box, features);
    concepts.push_back(state_->tokenize(prompt));
  }
  return state_->with_session(
      [&](sam3::Session& session) { return session.detect(features, concepts, options); });
}

std::vector<SegmentedObject> Sam3::select(const EncodedImage& image, const ObjectPrompt& prompt,
                                          const SelectOptions& options) const {
  state_->engine.stages.network().tracker();  // Throws if there is none.
  sam3::Features& features = state_->features_of(image);
  check_prompt(prompt, features);
  return state_->with_session(
      [&](sam3::Session& session) { return session.select(features, prompt, options); });
}

bool Sam3::can_select() const {
  return state_->engine.stages.network().scopes().tracker.has_value();
}

}  // namespace warploom
