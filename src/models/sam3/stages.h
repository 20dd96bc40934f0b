#pragma once

// The detector's graphs, cut so that an image is encoded once and masks are made only for the
// objects that are kept. Their sizes are "prompts", "examples", "masks", and those of a canvas.

#include "models/sam/runner.h"
#include "models/sam3/network.h"

namespace warploom::sam3 {

class Stages {
 public:
  Stages(Network network, const MapPorts& maps);

  const Network& network() const { return network_; }
  const ModelConfig& config() const { return network_.config(); }

  std::int64_t text_tokens() const;

  /// A grid of pixels from 0 to 255 to the image's grid.
  Graph trunk(const Tensor& pixels) const;

  Graph detector_neck() const;
  Graph tracker_neck() const;

  /// Encodes "ids", of which each row has its "lengths".
  Graph phrases() const;

  /// Those phrases, "lengths" and, with any examples, "boxes" and "labels" to "found" [prompts,
  /// queries, 5]: the corners and the score of each query.
  Graph detect(bool has_examples) const;

  /// Prepares for the masks of the prompt in "row".
  Graph pixels() const;

  /// The queries in "kept" [masks] to their "logits", or on to a canvas.
  Graph masks(bool on_canvas) const;

 private:
  Tensor grid_input() const;
  Tensor real_tokens() const;
  Tensor detector_level(std::size_t index) const;

  Network network_;
  MapPorts maps_;
};

}  // namespace warploom::sam3
