#include "models/sam3/scopes.h"

#include <algorithm>

#include "base/fail.h"
#include "formats/weight_store.h"
#include "models/common/loading.h"
#include "models/sam3/meta_names.h"
#include "warploom/sam3.h"

namespace warploom::sam3 {
namespace {

Weights find_detector(const Weights& weights) {
  const std::string landmark = "vision_encoder.backbone.layer_norm.weight";
  if (const std::optional<Weights> found = scope_holding(weights, landmark)) return *found;
  fail(ErrorKind::bad_data,
       "these are not the weights of SAM 3 as transformers or Meta lay them out: no name ends in "
       "'{}'; use "
       "{}",
       landmark, Sam3::default_model);
}

std::optional<Scopes::Tracker> find_tracker(const Weights& weights) {
  // save_pretrained repeats the prefix of the tracker, and not that of its neck.
  const std::optional<Weights> body = scope_holding(weights, "no_memory_embedding");
  if (!body) return std::nullopt;
  const Weights top =
      scope_holding(weights, "tracker_neck.fpn_layers.0.proj1.weight").value_or(weights);
  Scopes::Tracker tracker{*body, top / "tracker_neck", *body / "prompt_encoder.shared_embedding",
                          *body / "shared_image_embedding"};
  // Some versions of transformers tie these two, and keep only one.
  if (!tracker.point_code.contains("positional_embedding")) tracker.point_code = tracker.grid_code;
  if (!tracker.grid_code.contains("positional_embedding")) tracker.grid_code = tracker.point_code;
  return tracker;
}

Scopes locate(const ModelConfig& config, const Weights& weights) {
  const Weights detector = find_detector(weights);
  const Weights text = detector / "text_encoder";
  return {detector, text.contains("final_layer_norm.weight") ? text : text / "text_model",
          config.interactive ? find_tracker(weights) : std::nullopt};
}

/// The shapes that the config implies, by the names that this file has for the weights.
std::map<std::string, Shape> wanted_shapes(const ModelConfig& config, const Scopes& scopes) {
  std::vector<std::pair<std::string_view, Weights>> homes = {
      {"detector_model.text_encoder.text_model.", scopes.text},
      {"detector_model.", scopes.detector}};
  if (const auto& tracker = scopes.tracker) {
    homes.insert(homes.end(),
                 {{"tracker_model.prompt_encoder.shared_embedding.", tracker->point_code},
                  {"tracker_model.shared_image_embedding.", tracker->grid_code},
                  {"tracker_model.", tracker->body},
                  {"tracker_neck.", tracker->neck}});
  }
  std::map<std::string, Shape> shapes;
  for (const auto& [name, shape] : config.weight_shapes()) {
    for (const auto& [prefix, scope] : homes) {
      if (!name.starts_with(prefix)) continue;
      shapes[(scope / name.substr(prefix.size())).scope()] = shape;
      break;
    }
  }
  return shapes;
}

/// The tools of ggml drop leading axes of size 1, and so store a token of [1, D] as [D].
Weights with_leading_axes(const Weights& weights, const std::map<std::string, Shape>& shapes) {
  const auto store = std::make_shared<formats::WeightStore>(weights.store());
  for (auto& [name, weight] : store->weights) {
    const auto wanted = shapes.find(name);
    if (wanted == shapes.end()) continue;
    const Shape& shape = wanted->second;
    const auto first = std::ranges::find_if(shape, [](std::int64_t size) { return size != 1; });
    const Shape dropped = first == shape.end() ? Shape{1} : Shape(first, shape.end());
    if (weight.array.shape() == dropped) weight.array = weight.array.reshaped(shape);
  }
  return Weights(store);
}

void check_depths(const ModelConfig& c, const Scopes& scopes) {
  const std::string_view name = "mlp.fc1.weight";
  check_depth(scopes.detector / "vision_encoder.backbone", c.trunk.layers, name);
  check_depth(scopes.text / "encoder", c.text.layers, name);
  check_depth(scopes.detector / "geometry_encoder", c.geometry.layers, name);
  check_depth(scopes.detector / "detr_encoder", c.encoder.layers, name);
  check_depth(scopes.detector / "detr_decoder", c.decoder.layers, name);
  if (!scopes.tracker) return;
  check_depth(scopes.tracker->body / "mask_decoder.transformer", c.interactive->layers,
              "layer_norm1.weight");
}

}  // namespace

Scopes find_scopes(const ModelConfig& config, const Weights& given) {
  const Weights weights = has_meta_names(given) ? from_meta_names(given) : given;
  const std::map<std::string, Shape> shapes = wanted_shapes(config, locate(config, weights));
  const Weights whole = with_leading_axes(weights, shapes);
  for (const auto& [name, shape] : shapes) check_weight(whole, name, shape);
  Scopes scopes = locate(config, whole / weights.scope());
  check_depths(config, scopes);
  return scopes;
}

}  // namespace warploom::sam3
