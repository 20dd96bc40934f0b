#pragma once

#include "models/decoder/families/families.h"

namespace warploom::decoder {

/// What Gemma 3 and 4 share: a norm after each block as well as before it, and local layers with a
/// window and a RoPE of their own.
class Gemma : public Family {
 public:
  void enter(Flow& flow, const Blocks& body, const Tensor& ids,
             const Tensor& positions) const override;
  Tensor mix(const Layer& layer, const Tensor& x) const override;
  Tensor feed_forward(const Blocks& layer, std::int64_t /*index*/, const Tensor& x) const override;

 protected:
  Gemma(const Config& config, const UsualSizes& usual, std::int64_t usual_window, DecoderConfig& c);

  static Tensor add_mlp(const Blocks& layer, const Tensor& x, std::int64_t hidden);
};

}  // namespace warploom::decoder
