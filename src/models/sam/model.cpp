#include "models/sam/model.h"

#include <algorithm>

#include "base/fail.h"
#include "models/sam/canvas.h"
#include "models/sam/prompt_tracker.h"
#include "models/sam/prompts.h"
#include "models/sam/video_stages.h"

namespace warploom::sam {
namespace {

constexpr std::size_t kept_canvases = 4;

CompileOptions options_for(Precision precision) {
  CompileOptions options = CompileOptions::profile("encoder", precision);
  options.half_type = half_type;
  return options;
}

}  // namespace

struct Model::Encoded {
  explicit Encoded(std::shared_ptr<const Model> owner)
      : model(std::move(owner)), features(model->spare_features_.take()) {}
  Encoded(const Encoded&) = delete;
  Encoded& operator=(const Encoded&) = delete;
  ~Encoded() { model->spare_features_.keep(std::move(features)); }

  std::shared_ptr<const Model> model;
  std::unique_ptr<Features> features;
};

Model::Model(const Device& device, Precision precision, std::int64_t image_side,
             std::int64_t grid_side, std::int64_t usual_anchors)
    : device(device),
      compile_options(options_for(precision)),
      maps{grid_side, operand_type(device, compile_options)},
      image_side(image_side),
      usual_anchors_(usual_anchors),
      trunk_(std::bind_front(&Model::trunk_stage, this), device, compile_options),
      select_(std::bind_front(&Model::select_stage, this), device, compile_options),
      selected_masks_(std::bind_front(&Model::selected_masks_stage, this), device,
                      compile_options) {}

Graph Model::trunk_stage() const {
  const Tensor bytes = input("pixels", DType::u8, {image_side, image_side, 3});
  return trunk(unsqueeze(cast(bytes, DType::f32), 0));
}

Pyramid Model::head_inputs() const {
  const auto level = [&](std::size_t index, std::int64_t scale, std::int64_t channels) {
    return maps.input(MapPorts::level_name("tracker", index), 1, scale, channels);
  };
  const std::int64_t d = head().config.width;
  return {level(0, 4, d / 8), level(1, 2, d / 4), level(2, 1, d)};
}

Clicks Model::click_inputs() {
  const Dim points = "points";
  return {input("points", DType::f32, {1, points, 2}), input("labels", DType::i32, {1, points}),
          input("count", DType::i32, {1})};
}

Graph Model::select_stage(bool has_mask, bool multimask) const {
  const std::int64_t side = head().mask_side();
  Clicks clicks = click_inputs();
  if (has_mask) {
    // Black and white become the logits -10 and 10, as where the tracker takes a drawn mask.
    const Tensor grey = mean(cast(input("mask", DType::u8, {side, side, 3}), DType::f32), {-1});
    clicks.mask = reshape(grey * (20.0 / 255) - 10, {1, 1, side, side});
  }
  const Selection found = head().select(head().without_memory(head_inputs()), clicks, multimask);
  return Graph()
      .output("scores", found.scores)
      .output("shared.selected", reshape(found.masks, {-1, side, side}));
}

Graph Model::selected_masks_stage(bool multimask) const {
  const std::int64_t count = multimask ? head().config.candidates : 1, side = head().mask_side();
  return threshold_on_canvas(input("shared.selected", DType::f32, {count, side, side}), 0);
}

EncodedImage Model::encode(const Image& image) const {
  return with_runner([&](Runner& runner) { return encode(runner, image); });
}

EncodedImage Model::encode(Runner& runner, const Image& image) const {
  const auto encoded = std::make_shared<Encoded>(shared_from_this());
  Features& features = *encoded->features;
  features.width = image.width();
  features.height = image.height();
  features.necks_done.clear();
  const int side = static_cast<int>(image_side);
  Context& trunk = runner.compiled("trunk", trunk_, {}, features);
  trunk.set("pixels", resize(to_rgb(image), side, side, ResizeFilter::bilinear).array());
  trunk.run();
  return {image.width(), image.height(), encoded};
}

Features& Model::features_of(const EncodedImage& image) const {
  const auto* encoded = std::any_cast<std::shared_ptr<Encoded>>(&image.features);
  if (encoded == nullptr || (*encoded)->model.get() != this)
    reject("the image was encoded by another model");
  return *(*encoded)->features;
}

std::vector<SegmentedObject> Model::select(const EncodedImage& image, const ObjectPrompt& prompt,
                                           const SelectOptions& options) const {
  head();  // Throws if there is none.
  const Features& features = features_of(image);
  check_prompt(prompt, features.width, features.height);
  return with_runner([&](Runner& runner) { return select(runner, image, prompt, options); });
}

std::vector<SegmentedObject> Model::select(Runner& runner, const EncodedImage& image,
                                           const ObjectPrompt& prompt,
                                           const SelectOptions& options) const {
  Features& features = features_of(image);
  prepare_for_head(runner, features);
  const PointList points(prompt, features.width, features.height, head().config.image_size);
  const bool has_mask = prompt.mask.has_value(), multimask = options.multimask;
  Context& decoder = runner.compiled("select", select_, {{"points", points.capacity()}}, features,
                                     has_mask, multimask);
  points.set(decoder);
  if (has_mask) decoder.set("mask", square_mask(*prompt.mask, head().mask_side()).array());
  decoder.run();
  const Array scores = decoder.read("scores");
  check_scores(scores);

  Context& canvas = runner.planned("selected_masks", selected_masks_, canvas_for(features),
                                   kept_canvases, features, multimask);
  std::vector<SegmentedObject> objects;
  for (const Array& bits : runner.run_canvas(canvas, features, scores.size())) {
    const BinaryMask mask(features.width, features.height, bits);
    objects.push_back({"object", scores.values<float>()[objects.size()], mask.bounds(), mask});
  }
  std::ranges::stable_sort(objects, std::greater(), &SegmentedObject::score);
  return objects;
}

VideoStages& Model::video() const {
  const std::scoped_lock lock(mutex_);
  if (video_) return *video_;
  if (!has_video()) {
    fail(ErrorKind::unsupported,
         "this checkpoint has no weights for video that Warploom reads; use a whole one in the "
         "layout of transformers, such as facebook/sam2.1-hiera-tiny or facebook/sam3");
  }
  video_ = std::make_shared<VideoStages>(*this, MemoryNetwork(head(), usual_anchors_));
  return *video_;
}

std::unique_ptr<Tracker> Model::tracker(const TrackerOptions& options) const {
  if (options.length < 0) reject("a video cannot have {} frames", options.length);
  if (options.phrases.empty() && (options.threshold || options.max_objects != 0))
    reject("a threshold and max_objects apply only to phrases");
  return tracker_on(std::make_shared<Runner>(), options);
}

std::unique_ptr<Tracker> Model::tracker_on(std::shared_ptr<Runner> runner,
                                           const TrackerOptions& options) const {
  return make_prompt_tracker(shared_from_this(), std::move(runner), options.length);
}

}  // namespace warploom::sam
