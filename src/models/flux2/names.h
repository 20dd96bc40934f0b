#pragma once

// The networks read diffusers' names. Single files, GGUF and most LoRAs have those of Black Forest
// Labs (BFL), who also store some layers differently.

#include <optional>
#include <string>
#include <vector>

#include "formats/weight_store.h"
#include "warploom/weights.h"

namespace warploom::flux2 {

struct LayerName {
  /// A weight or a bias as BFL stores it, to those of the parts; and back. Nothing is dequantised.
  std::vector<formats::StoredWeight> split(const formats::StoredWeight& whole) const;
  formats::StoredWeight join(const std::vector<formats::StoredWeight>& stored_parts) const;

  std::string bfl;
  std::vector<std::string> parts;  ///< diffusers' layers, whose rows BFL stacks.
  bool swaps_halves = false;
};

/// Every layer that a denoiser of this depth may have.
std::vector<LayerName> denoiser_layers(std::int64_t dual_blocks, std::int64_t single_blocks);

/// How many of "0", "1", ... have weights under `stack`.
std::int64_t count_blocks(const Weights& stack);

/// That part of a file's weights under diffusers' names, whichever naming and prefix it has there.
std::optional<Weights> find_denoiser(const Weights& weights);
std::optional<Weights> find_vae(const Weights& weights);

/// The inverse of `find_denoiser`, for writing.
formats::WeightStore to_bfl_names(const Weights& denoiser);

}  // namespace warploom::flux2
