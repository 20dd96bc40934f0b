#include "models/sam3/kind.h"

#include <algorithm>

#include "base/fail.h"
#include "models/registry/graph_inputs.h"
#include "models/sam3/meta_names.h"
#include "models/sam3/model.h"
#include "models/sam3/workloads.h"
#include "warploom/sam3.h"

namespace warploom::sam3 {
namespace {

using registry::ids_shape;
using registry::shape_of;

Network network_of(const registry::Model& model) {
  return {ModelConfig(model.config), model.weights};
}

Graph build_trunk(const registry::Model& model, NamedArrays& inputs, DType /*state_type*/) {
  return network_of(model).trunk(pixels_shape(inputs));
}

Graph build_blocks(const registry::Model& model, NamedArrays& inputs, DType /*state_type*/) {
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

Graph build_detector(const registry::Model& model, NamedArrays& inputs, DType /*state_type*/) {
  const Shape ids = ids_shape(inputs);
  default_to_ones(inputs, "attention_mask", ids);
  return network_of(model).detector(pixels_shape(inputs), ids[1], complete_examples(inputs));
}

template <bool multimask>
Graph build_interactive(const registry::Model& model, NamedArrays& inputs, DType /*state_type*/) {
  return network_of(model).interactive(pixels_shape(inputs), complete_interactive(inputs),
                                       multimask);
}

Graph build_memory(const registry::Model& model, NamedArrays& inputs, DType /*state_type*/) {
  return memory_graph({network_of(model).tracker(), usual_anchors}, inputs);
}

NamedArrays example_memory(const Config& config) {
  const ModelConfig c(config);
  return c.tracker ? memory_example(*c.tracker, c.trunk.rows()) : NamedArrays();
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

std::shared_ptr<Segmenter> open(const Checkpoint& checkpoint, const Device& device,
                                const ModelOptions& options) {
  return std::make_shared<Model>(checkpoint, device, options.precision);
}

}  // namespace

registry::ModelKind kind() {
  return {
      .model_types = {"sam3", "sam3_video"},
      .recognises = is_metas_file,
      .read =
          [](const Checkpoint& checkpoint, bool /*with_weights*/) {
            return registry::Model{usual_config(), checkpoint.weights()};
          },
      .tasks = {.segment = open},
      .default_models = {{Task::segment, Sam3::default_model}},
      .instead_of_default =
          "For points, boxes and masks, SAM 2.1 needs no account: ask for the model "
          "facebook/sam2.1-hiera-tiny (with --model, on the command line)",
      .graphs = {{"trunk", "encoder", build_trunk, example_prompts},
                 {"blocks", "encoder", build_blocks, example_tokens},
                 {"detector", "encoder", build_detector, example_prompts},
                 {"interactive", "encoder", build_interactive<true>, example_prompts},
                 {"interactive_single", "encoder", build_interactive<false>, example_prompts},
                 {"memory", "encoder", build_memory, example_memory}},
      .weight_shapes =
          [](const Config& config) { return Network::weight_shapes(ModelConfig(config)); },
      .workloads =
          [](const registry::Model& model, const Device& device, Precision precision,
             const registry::WorkloadSizes& sizes) {
            return workloads(std::make_shared<Model>(network_of(model), device, precision),
                             sizes.batch);
          },
      .bench_flags = {"--batch"},
      .half_type = [](const registry::Model& /*model*/) { return half_type; },
  };
}

}  // namespace warploom::sam3
