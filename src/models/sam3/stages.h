#pragma once

// The graphs into which the pipeline cuts the network, so that an image is encoded once and masks
// are made only for the objects that are kept. Ports named "image.*" hold one image's features, and
// those named "shared.*" go from one stage to the next; neither leaves the device. Their
// sizes are "prompts", "examples", "points", "masks", and a canvas's "columns" and "column_bytes".

#include "models/sam3/network.h"

namespace warploom::sam3 {

class Stages {
 public:
  /// `half` is the type in which the large maps are kept.
  Stages(Network network, DType half);

  const Network& network() const { return network_; }
  const ModelConfig& config() const { return network_.config(); }

  std::int64_t image_side() const { return config().trunk.image_width; }
  std::int64_t text_tokens() const;

  /// The side of the mask that `select` takes and of those that it gives.
  std::int64_t selection_side() const { return 4 * config().trunk.rows(); }

  /// "pixels", bytes [side, side, 3], to the image's grid.
  Graph trunk() const;

  Graph detector_neck() const;

  /// "ids", "lengths" and, with any examples, "boxes" and "labels" to "found" [prompts, queries,
  /// 5]: the corners and the score of each query.
  Graph detect(bool has_examples) const;

  /// Prepares for the masks of the prompt in "row".
  Graph pixels() const;

  /// The queries in "kept" [masks] and the image's "size" to "bits"; see threshold_on_canvas.
  Graph masks() const;

  Graph tracker_neck() const;

  /// "points", "labels", "count" and maybe "mask", as bytes, to "scores".
  Graph select(bool has_mask, bool multimask) const;

  /// The masks of the last `select`, and the image's "size", to "bits".
  Graph selected_masks(bool multimask) const;

 private:
  Tensor grid_input() const;
  Tensor map_input(const std::string& name, const Dim& rows, std::int64_t scale,
                   std::int64_t channels) const;
  Tensor detector_level(std::size_t index) const;
  void output_map(Graph& graph, const std::string& name, const Tensor& map) const;
  DType map_type(std::int64_t side) const;

  Network network_;
  DType half_;
};

}  // namespace warploom::sam3
