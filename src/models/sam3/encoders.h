#pragma once

// The detector's encoders: of a phrase, of example boxes, and of the image in their light.

#include "models/sam3/scopes.h"
#include "models/sam3/trunk.h"

namespace warploom::sam3 {

/// Tokens, and booleans [batch, count] that hide the padding among them.
struct Prompt {
  Tensor tokens, mask;
};

Prompt joined(const Prompt& first, const Prompt& second);

/// One level of the pyramid as tokens, with their sine positions.
struct ImageTokens {
  explicit ImageTokens(const Tensor& map);

  Tensor tokens, positions;
  std::int64_t rows, columns;
};

Prompt encode_text(const Scopes& scopes, const ModelConfig& model, const Tensor& ids,
                   const Tensor& mask);

/// The label of a box that only fills its row.
constexpr int padding_label = -10;

/// `boxes` [batch, n, 4] are centres and sizes, as shares of the image; `labels` [batch, n] are 1
/// for wanted and 0 for unwanted. Gives a token for each, and one more that sums them up.
Prompt encode_examples(const Weights& w, const ModelConfig& c, const ImageTokens& image,
                       const Tensor& boxes, const Tensor& labels);

ImageTokens encode_image(const Weights& w, const Stack& c, ImageTokens image, const Prompt& prompt);

}  // namespace warploom::sam3
