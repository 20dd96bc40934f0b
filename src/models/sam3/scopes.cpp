#include "models/sam3/scopes.h"

#include "base/fail.h"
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

Scopes::Tracker tracker_at(const ModelConfig& config, const Weights& body, const Weights& top) {
  return {Head(body, *config.tracker, config.trunk.rows()), top / "tracker_neck"};
}

std::optional<Scopes::Tracker> find_tracker(const ModelConfig& config, const Weights& weights) {
  // save_pretrained repeats the prefix of the tracker, and not that of its neck.
  const std::optional<Weights> body = scope_holding(weights, "no_memory_embedding");
  if (!body) return std::nullopt;
  const Weights top =
      scope_holding(weights, "tracker_neck.fpn_layers.0.proj1.weight").value_or(weights);
  return tracker_at(config, *body, top);
}

Scopes locate(const ModelConfig& config, const Weights& weights) {
  const Weights detector = find_detector(weights);
  const Weights text = detector / "text_encoder";
  return {detector, text.contains("final_layer_norm.weight") ? text : text / "text_model",
          config.tracker ? find_tracker(config, weights) : std::nullopt};
}

void check_depths(const ModelConfig& c, const Scopes& scopes) {
  const std::string_view name = "mlp.fc1.weight";
  check_depth(scopes.detector / "vision_encoder.backbone", c.trunk.layers, name);
  check_depth(scopes.text / "encoder", c.text.layers, name);
  check_depth(scopes.detector / "geometry_encoder", c.geometry.layers, name);
  check_depth(scopes.detector / "detr_encoder", c.encoder.layers, name);
  check_depth(scopes.detector / "detr_decoder", c.decoder.layers, name);
  if (!scopes.tracker) return;
  check_depth(scopes.tracker->body / "mask_decoder.transformer", c.tracker->layers,
              "layer_norm1.weight");
}

}  // namespace

Scopes find_scopes(const ModelConfig& config, const Weights& given) {
  const Weights weights = has_meta_names(given) ? from_meta_names(given) : given;
  Scopes scopes = locate(config, weights);
  check_depths(config, scopes);
  return scopes;
}

Scopes published_scopes(const ModelConfig& config, const Weights& top) {
  const Weights detector = top / "detector_model", body = top / "tracker_model";
  Scopes scopes{detector, detector / "text_encoder.text_model"};
  if (config.tracker) scopes.tracker = tracker_at(config, body, top);
  return scopes;
}

}  // namespace warploom::sam3
