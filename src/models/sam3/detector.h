#pragma once

// From an image and a prompt to every instance: the DETR decoder, the scores and the mask head.

#include "models/sam3/encoders.h"

namespace warploom::sam3 {

struct Detections {
  Tensor boxes;     ///< [batch, queries, 4]: corners, as shares of the image.
  Tensor logits;    ///< [batch, queries]: whether each is an instance, given that there are any.
  Tensor presence;  ///< [batch, 1]: the logit that there are any.
  Tensor filters;   ///< [batch, queries, channels + 1], for mask_logits.
  Tensor memory;    ///< The map that takes the place of the coarsest level, for decode_pixels.
};

Detections detect(const Weights& w, const ModelConfig& c, const ImageTokens& image,
                  const Prompt& prompt);

/// Merges the levels into a map as fine as the first.
Tensor decode_pixels(const Weights& w, const Pyramid& levels);

/// [batch, n, rows, columns], for any n of the filters.
Tensor mask_logits(const Tensor& filters, const Tensor& pixels);

}  // namespace warploom::sam3
