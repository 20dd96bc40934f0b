#pragma once

#include <vector>

#include "models/decoder/network.h"
#include "models/flux2/config.h"

namespace warploom::flux2 {

/// The denoiser always gets this many rows of text, padding included.
constexpr std::int64_t prompt_tokens = 512;

/// klein reads Qwen3, and dev reads Mistral.
enum class TextFamily { qwen, mistral };

/// Throws for any other language model.
TextFamily family_of(const Config& config);

/// A language model, of which the residual stream at three depths describes the prompt.
class TextEncoder {
 public:
  /// The layers past the deepest of the three may be absent.
  TextEncoder(const Config& config, const Weights& weights);

  /// Without those layers.
  static Shapes weight_shapes(const Config& config);

  std::int64_t vocabulary() const { return network_.config().vocabulary; }
  std::int64_t width() const { return 3 * network_.config().width; }

  /// From "input_ids" and "attention_mask" to "prompt_embeds" [batch, tokens, width].
  Graph graph(std::int64_t batch, std::int64_t tokens) const;

 private:
  TextFamily family_;
  DecoderNetwork network_;
};

}  // namespace warploom::flux2
