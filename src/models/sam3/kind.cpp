#include "models/sam3/kind.h"

#include <algorithm>

#include "base/fail.h"
#include "models/registry/graph_inputs.h"
#include "models/sam3/meta_names.h"
#include "models/sam3/session.h"
#include "models/sam3/workloads.h"
#include "warploom/sam3.h"

namespace warploom::sam3 {
namespace {

using namespace registry;

Network network_of(const Model& model) { return {ModelConfig(model.config), model.weights}; }

const Shape& pixels_shape(const NamedArrays& inputs) {
  return shape_of(inputs, "pixel_values", {"batch", "channels", "height", "width"});
}

void default_to_ones(NamedArrays& inputs, const std::string& name, const Shape& shape) {
  inputs.try_emplace(name, shape, std::vector<std::int32_t>(element_count(shape), 1));
}

Graph build_trunk(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  return network_of(model).trunk(pixels_shape(inputs));
}

Graph build_blocks(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  const auto given = inputs.find("hidden_states");
  const bool flat = given != inputs.end() && given->second.shape().size() == 3;
  return network_of(model).blocks(
      flat ? shape_of(inputs, "hidden_states", {"batch", "tokens", "width"})
           : shape_of(inputs, "hidden_states", {"batch", "rows", "columns", "width"}));
}

/// Returns how many there are in each row.
std::int64_t complete_examples(NamedArrays& inputs) {
  if (!inputs.contains("input_boxes")) return 0;
  const Shape shape = shape_of(inputs, "input_boxes", {"batch", "boxes", "4"});
  const Array boxes = inputs.at("input_boxes").to(DType::f32);
  if (std::ranges::max(boxes.values<float>()) > 1) {
    reject("'input_boxes' must hold centres and sizes as shares of the image, from 0 to 1");
  }
  default_to_ones(inputs, "input_boxes_labels", {shape[0], shape[1]});
  return shape[1];
}

Graph build_detector(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  const Shape ids = ids_shape(inputs);
  default_to_ones(inputs, "attention_mask", ids);
  return network_of(model).detector(pixels_shape(inputs), ids[1], complete_examples(inputs));
}

template <bool multimask>
Graph build_interactive(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  InteractiveInputs given{.boxes = inputs.contains("input_boxes"),
                          .masks = inputs.contains("input_masks")};
  if (given.boxes) given.objects = shape_of(inputs, "input_boxes", {"batch", "objects", "4"})[1];
  if (inputs.contains("input_points")) {
    const Shape shape = shape_of(inputs, "input_points", {"batch", "objects", "points", "2"});
    given.objects = shape[1];
    given.points = shape[2];
    default_to_ones(inputs, "input_labels", {shape[0], shape[1], shape[2]});
  }
  return network_of(model).interactive(pixels_shape(inputs), given, multimask);
}

NamedArrays example_tokens(const Config& config) {
  const TrunkConfig c = ModelConfig(config).trunk;
  return {{"hidden_states", Array(DType::f32, {1, c.rows(), c.columns(), c.width})}};
}

NamedArrays example_prompts(const Config& config) {
  const ModelConfig c(config);
  return {{"pixel_values",
           Array(DType::f32, {1, c.trunk.channels, c.trunk.image_height, c.trunk.image_width})},
          {"input_ids", Array(DType::i32, {1, c.text.positions})},
          {"input_points", Array(DType::f32, {1, 1, 1, 2})}};
}

class Pipeline final : public Segmenter {
 public:
  Pipeline(const Checkpoint& checkpoint, const Device& device, const ModelOptions& options)
      : sam_(checkpoint, device, {options.precision}) {}

  EncodedImage encode(const Image& image) const override {
    return {image.width(), image.height(), sam_.encode(image)};
  }
  std::vector<SegmentedObject> detect(const EncodedImage& image,
                                      const std::vector<ConceptPrompt>& prompts,
                                      const DetectOptions& options) const override {
    return sam_.detect(features_of(image), prompts, options);
  }
  std::vector<SegmentedObject> select(const EncodedImage& image, const ObjectPrompt& prompt,
                                      const SelectOptions& options) const override {
    return sam_.select(features_of(image), prompt, options);
  }

 private:
  static const Sam3::EncodedImage& features_of(const EncodedImage& image) {
    const auto* features = std::any_cast<Sam3::EncodedImage>(&image.features);
    if (features == nullptr) reject("the image was encoded by another model");
    return *features;
  }

  Sam3 sam_;
};

}  // namespace

registry::ModelKind kind() {
  return {
      .model_types = {"sam3", "sam3_video"},
      .recognises = is_metas_file,
      .read = [](const Checkpoint& checkpoint,
                 bool /*with_weights*/) { return Model{usual_config(), checkpoint.weights()}; },
      .tasks = {.segment = open_as<Segmenter, Pipeline>},
      .default_models = {{Task::segment, Sam3::default_model}},
      .graphs = {{"trunk", "encoder", build_trunk, example_prompts},
                 {"blocks", "encoder", build_blocks, example_tokens},
                 {"detector", "encoder", build_detector, example_prompts},
                 {"interactive", "encoder", build_interactive<true>, example_prompts},
                 {"interactive_single", "encoder", build_interactive<false>, example_prompts}},
      .weight_shapes =
          [](const Config& config) { return Network::weight_shapes(ModelConfig(config)); },
      .workloads =
          [](const Model& model, const Device& device, Precision precision,
             const WorkloadSizes& sizes) {
            return workloads(network_of(model), device, precision, sizes.batch);
          },
      .bench_flags = {"--batch"},
      .half_type = [](const Model& /*model*/) { return half_type; },
  };
}

}  // namespace warploom::sam3
