#pragma once

#include <filesystem>
#include <vector>

#include "models/flux2/config.h"
#include "warploom/nn.h"

namespace warploom::flux2 {

/// A linear layer, plus the low-rank updates "lora.N.down" and "lora.N.up" that it has. They stay
/// apart from the weight, so a quantised one stays packed, and a 16-bit one cannot round them away.
struct AdaptedLinear {
  AdaptedLinear(const Weights& w, std::int64_t in, std::int64_t out);
  Tensor operator()(const Tensor& x) const;

  struct Update {
    Tensor down, up;
  };
  Linear base;
  std::vector<Update> updates;
};

/// The denoiser's weights, and `strength` times the updates in a LoRA file. Throws unless each of
/// those fits a layer.
Weights with_lora(const Weights& denoiser, const DenoiserConfig& config,
                  const std::filesystem::path& file, double strength, const Reporter& reporter);

}  // namespace warploom::flux2
