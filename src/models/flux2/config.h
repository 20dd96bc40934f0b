#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/config.h"
#include "warploom/types.h"

namespace warploom::flux2 {

/// diffusers' classes, as a config.json gives them under "_class_name".
constexpr std::string_view denoiser_class = "Flux2Transformer2DModel";
constexpr std::string_view vae_class = "AutoencoderKLFlux2";

using Shapes = std::map<std::string, Shape>;

struct DenoiserConfig {
  explicit DenoiserConfig(const Config& config);

  std::int64_t width() const { return heads * head_width; }

  std::int64_t in_channels;
  std::int64_t out_channels;
  std::int64_t text_width;
  std::int64_t time_channels;
  std::int64_t heads;
  std::int64_t head_width;
  std::int64_t mlp_width;
  std::int64_t dual_blocks;
  std::int64_t single_blocks;
  std::vector<std::int64_t> rope_axes;  ///< How many features of a head each axis turns.
  double rope_base;
  double epsilon;
  bool embeds_guidance;
};

struct VaeConfig {
  explicit VaeConfig(const Config& config);

  /// A token is a patch of 2 by 2 latents.
  std::int64_t token_channels() const { return 4 * latent_channels; }
  std::int64_t token_pixels() const { return std::int64_t{1} << encoder_widths.size(); }

  std::vector<std::int64_t> encoder_widths, decoder_widths;  ///< From the finest level on.
  std::int64_t resnets;  ///< In a level of the encoder; the decoder has one more.
  std::int64_t latent_channels;
  std::int64_t groups;
  double latent_epsilon;
  bool has_attention, has_quant_conv, has_post_quant_conv;
};

}  // namespace warploom::flux2
