#pragma once

// Reading the settings that several families have.

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "models/common/loading.h"
#include "models/decoder/family.h"

namespace warploom::decoder {

/// A value of "model_type".
struct FamilyType {
  std::string_view model_type;
  std::shared_ptr<const Family> (*read)(const Config& config, DecoderConfig& c);
};

template <typename Subclass>
std::shared_ptr<const Family> read_as(const Config& config, DecoderConfig& c) {
  return std::make_shared<Subclass>(config, c);
}

/// What transformers assumes where a config is silent. A size of 0 follows from the others.
struct UsualSizes {
  std::int64_t vocabulary, width, mlp_width, layers, heads, kv_heads, head_width, positions;
  double epsilon = 1e-6;
  bool tied_embeddings = false;
};

/// Everything that Llama's config has, but for RoPE and biases.
void read_sizes(const Config& config, const UsualSizes& usual, DecoderConfig& c);

/// Older configs have "rope_scaling" beside the base; newer ones have both in "rope_parameters".
Config rope_settings(const Config& config);

/// One RoPE for all layers, which turns whole heads.
void read_one_rope(const Config& config, DecoderConfig& c, double usual_base = 1e4);

/// The same, for the share of each head that "partial_rotary_factor" gives.
std::int64_t turned_features(const Config& config, const DecoderConfig& c, double usual_share);
double rope_base(const Config& config, double usual);

/// Makes the default RoPE an interleaved M-RoPE, by its "mrope_section".
void read_grid_pairs(const Config& config, DecoderConfig& c, std::vector<std::int64_t> usual);

/// "sliding_window", of which null is 0.
std::int64_t read_window(const Config& config, std::int64_t usual);

/// Whether "layer_types" gives each layer the type `special`; without that key, `usually` says.
/// Throws for a type that is neither that nor full attention.
std::vector<bool> read_layer_types(const Config& config, const DecoderConfig& c,
                                   std::string_view special,
                                   const std::function<bool(std::int64_t)>& usually);

void assign_windows(const Config& config, DecoderConfig& c, std::int64_t window,
                    const std::function<bool(std::int64_t)>& usually);

}  // namespace warploom::decoder
