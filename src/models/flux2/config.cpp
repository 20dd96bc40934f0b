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

/// Collects the shapes of the layers of a VAE, all of which have a bias.
struct VaeLayers {
  void add(const std::string& name, Shape weight) {
    shapes[name + ".bias"] = {weight.front()};
    shapes[name + ".weight"] = std::move(weight);
  }

  void resnet(const std::string& name, std::int64_t in, std::int64_t out) {
    add(name + ".norm1", {in});
    add(name + ".conv1", {out, in, 3, 3});
    add(name + ".norm2", {out});
    add(name + ".conv2", {out, out, 3, 3});
    if (in != out) add(name + ".conv_shortcut", {out, in, 1, 1});
  }

  void middle(const std::string& name, std::int64_t width, bool has_attention) {
    resnet(name + ".resnets.0", width, width);
    resnet(name + ".resnets.1", width, width);
    if (!has_attention) return;
    add(name + ".attentions.0.group_norm", {width});
    for (const char* part : {"to_q", "to_k", "to_v", "to_out.0"}) {
      add(name + ".attentions.0." + part, {width, width});
    }
  }

  /// An encoder goes "down" through `widths`, and a decoder "up".
  void coder(const std::string& name, std::string_view way, const std::vector<std::int64_t>& widths,
             std::int64_t resnets, std::int64_t in, std::int64_t out) {
    std::int64_t width = widths.front();
    add(name + ".conv_in", {width, in, 3, 3});
    for (std::size_t i = 0; i < widths.size(); ++i) {
      const std::string level = fmt::format("{}.{}_blocks.{}", name, way, i);
      for (std::int64_t j = 0; j < resnets; ++j) {
        resnet(fmt::format("{}.resnets.{}", level, j), width, widths[i]);
        width = widths[i];
      }
      if (i + 1 == widths.size()) break;
      add(fmt::format("{}.{}samplers.0.conv", level, way), {width, width, 3, 3});
    }
    add(name + ".conv_norm_out", {width});
    add(name + ".conv_out", {out, width, 3, 3});
  }

  Shapes shapes;
};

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

Shapes DenoiserConfig::weight_shapes() const {
  const std::int64_t d = width();
  Shapes shapes;
  std::string scope;
  const auto add = [&](std::initializer_list<const char*> names, const Shape& shape) {
    for (const char* name : names) shapes[scope + name + ".weight"] = shape;
  };
  add({"x_embedder"}, {d, in_channels});
  add({"context_embedder"}, {d, text_width});
  add({"double_stream_modulation_img.linear", "double_stream_modulation_txt.linear"}, {6 * d, d});
  add({"single_stream_modulation.linear"}, {3 * d, d});
  add({"norm_out.linear"}, {2 * d, d});
  add({"proj_out"}, {out_channels, d});
  for (const std::string_view embedder : {"timestep", "guidance"}) {
    if (embedder == "guidance" && !embeds_guidance) continue;
    scope = fmt::format("time_guidance_embed.{}_embedder.", embedder);
    add({"linear_1"}, {d, time_channels});
    add({"linear_2"}, {d, d});
  }
  for (std::int64_t i = 0; i < dual_blocks; ++i) {
    scope = fmt::format("transformer_blocks.{}.", i);
    add({"attn.to_q", "attn.to_k", "attn.to_v", "attn.to_out.0"}, {d, d});
    add({"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj", "attn.to_add_out"}, {d, d});
    add({"attn.norm_q", "attn.norm_k", "attn.norm_added_q", "attn.norm_added_k"}, {head_width});
    add({"ff.linear_in", "ff_context.linear_in"}, {2 * mlp_width, d});
    add({"ff.linear_out", "ff_context.linear_out"}, {d, mlp_width});
  }
  for (std::int64_t i = 0; i < single_blocks; ++i) {
    scope = fmt::format("single_transformer_blocks.{}.attn.", i);
    add({"to_qkv_mlp_proj"}, {3 * d + 2 * mlp_width, d});
    add({"norm_q", "norm_k"}, {head_width});
    add({"to_out"}, {d, d + mlp_width});
  }
  return shapes;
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

Shapes VaeConfig::weight_shapes() const {
  const std::int64_t z = latent_channels;
  VaeLayers layers;
  layers.coder("encoder", "down", encoder_widths, resnets, 3, 2 * z);
  layers.middle("encoder.mid_block", encoder_widths.back(), has_attention);
  layers.coder("decoder", "up", {decoder_widths.rbegin(), decoder_widths.rend()}, resnets + 1, z,
               3);
  layers.middle("decoder.mid_block", decoder_widths.back(), has_attention);
  if (has_quant_conv) layers.add("quant_conv", {2 * z, 2 * z, 1, 1});
  if (has_post_quant_conv) layers.add("post_quant_conv", {z, z, 1, 1});
  layers.shapes["bn.running_mean"] = layers.shapes["bn.running_var"] = {token_channels()};
  return layers.shapes;
}

}  // namespace warploom::flux2
