#include "models/flux2/config.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "models/common/loading.h"

// Where a key is absent, the default is the one that diffusers has.

namespace warploom::flux2 {
namespace {

constexpr std::int64_t largest_size = 1 << 24;

void require(bool holds, const Config& config, std::string_view rule) {
  if (!holds) fail(ErrorKind::bad_data, "{}: {}", config.origin(), rule);
}

std::int64_t read_blocks(const Config& config, std::string_view key, std::int64_t fallback) {
  return config.integer(key, fallback) == 0 ? 0 : read_size(config, key, fallback, 1024);
}

std::vector<std::int64_t> read_sizes(const Config& config, std::string_view key,
                                     std::vector<std::int64_t> fallback) {
  std::vector<std::int64_t> sizes = config.integers(key, std::move(fallback));
  const auto is_valid = [](std::int64_t size) { return size >= 1 && size <= largest_size; };
  require(!sizes.empty() && sizes.size() <= 8 && std::ranges::all_of(sizes, is_valid), config,
          fmt::format("'{}' must be 1 to 8 sizes from 1 to {}", key, largest_size));
  return sizes;
}

}  // namespace

DenoiserConfig::DenoiserConfig(const Config& config)
    : in_channels(read_size(config, "in_channels", 128)),
      out_channels(read_size(config, "out_channels", in_channels)),
      text_width(read_size(config, "joint_attention_dim", 15360)),
      time_channels(read_size(config, "timestep_guidance_channels", 256)),
      heads(read_size(config, "num_attention_heads", 48, 4096)),
      head_width(read_size(config, "attention_head_dim", 128, 4096)),
      dual_blocks(read_blocks(config, "num_layers", 8)),
      single_blocks(read_blocks(config, "num_single_layers", 48)),
      rope_axes(read_sizes(config, "axes_dims_rope", {32, 32, 32, 32})),
      rope_base(config.number("rope_theta", 2000)),
      epsilon(config.number("eps", 1e-6)),
      embeds_guidance(config.boolean("guidance_embeds", true)) {
  const std::int64_t patch = read_size(config, "patch_size", 1, 64);
  out_channels *= patch * patch;
  const double mlp = static_cast<double>(width()) * config.number("mlp_ratio", 3);
  require(mlp >= 1 && mlp <= largest_size, config, "'mlp_ratio' gives an impossible width");
  mlp_width = static_cast<std::int64_t>(mlp);
  require(std::ranges::all_of(rope_axes, [](std::int64_t size) { return size % 2 == 0; }) &&
              std::reduce(rope_axes.begin(), rope_axes.end()) == head_width,
          config, "'axes_dims_rope' must be even sizes that add up to 'attention_head_dim'");
  require(rope_base > 0 && epsilon >= 0, config, "'rope_theta' and 'eps' must be positive");
  require(time_channels >= 2, config, "'timestep_guidance_channels' must be at least 2");
}

VaeConfig::VaeConfig(const Config& config)
    : encoder_widths(read_sizes(config, "block_out_channels", {128, 256, 512, 512})),
      decoder_widths(read_sizes(config, "decoder_block_out_channels", encoder_widths)),
      resnets(read_size(config, "layers_per_block", 2, 64)),
      latent_channels(read_size(config, "latent_channels", 32)),
      groups(read_size(config, "norm_num_groups", 32)),
      latent_epsilon(config.number("batch_norm_eps", 1e-4)),
      has_attention(config.boolean("mid_block_add_attention", true)),
      has_quant_conv(config.boolean("use_quant_conv", true)),
      has_post_quant_conv(config.boolean("use_post_quant_conv", true)) {
  require(encoder_widths.size() == decoder_widths.size(), config,
          "the encoder and the decoder must have the same number of levels");
  if (config.string("act_fn", "silu") != "silu" || config.integer("in_channels", 3) != 3 ||
      config.integer("out_channels", 3) != 3 ||
      config.integers("patch_size", {2, 2}) != Shape{2, 2}) {
    fail(ErrorKind::unsupported, "{}: the VAE must have SiLU, 3 colours and patches of 2 by 2",
         config.origin());
  }
}

}  // namespace warploom::flux2
