#pragma once

#include "models/sam/named_graphs.h"
#include "models/sam3/scopes.h"

namespace warploom::sam3 {

/// For MemoryConfig.
constexpr std::int64_t usual_anchors = 4;

/// SAM 3's named graphs, whose ports are the reference's. See docs/reference/named-graphs.md.
class Network {
 public:
  /// Finds the weights under whatever prefix they have, and checks them against the config.
  Network(const ModelConfig& config, const Weights& weights);

  /// The weights that are used, under the names of the published checkpoint.
  static std::map<std::string, Shape> weight_shapes(const ModelConfig& config);

  const ModelConfig& config() const { return config_; }
  const Scopes& scopes() const { return scopes_; }

  /// Throws, with the remedy, if the checkpoint has only the detector.
  const Scopes::Tracker& tracker() const;

  /// Normalised pixels to the trunk's grid.
  Tensor encode(const Tensor& pixels) const;

  /// From that grid to what the mask decoder takes.
  Pyramid tracker_levels(const Tensor& grid) const;

  Graph trunk(const Shape& pixels) const;
  Graph blocks(const Shape& grid) const;
  Graph detector(const Shape& pixels, std::int64_t tokens, std::int64_t boxes) const;
  Graph interactive(const Shape& pixels, const InteractiveInputs& inputs, bool multimask) const;

 private:
  Network(ModelConfig config, Scopes scopes);
  Weights backbone() const { return scopes_.detector / "vision_encoder.backbone"; }

  ModelConfig config_;
  Scopes scopes_;
};

}  // namespace warploom::sam3
