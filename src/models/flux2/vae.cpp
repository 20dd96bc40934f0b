#include "models/flux2/vae.h"

#include <optional>

namespace warploom::flux2 {
namespace {

using Blocks = std::vector<VaeBlock>;

constexpr double norm_epsilon = 1e-6;

Conv same_size_conv(const Weights& w, std::int64_t in, std::int64_t out) {
  return {w, in, out, {3, 3}, {.padding = {1, 1}}};
}

struct Norm {
  Norm(const Weights& w, const VaeConfig& c, std::int64_t width)
      : name(w.scope()), norm(w, c.groups, width, norm_epsilon) {}
  Tensor operator()(const Tensor& x, const VaeContext& context) const {
    return context.normalise(name, norm, x);
  }

  std::string name;
  GroupNorm norm;
};

struct NormConv {
  NormConv(const Weights& norm, const Weights& conv, const VaeConfig& c, std::int64_t in,
           std::int64_t out)
      : norm(norm, c, in), conv(same_size_conv(conv, in, out)) {}
  Tensor operator()(const Tensor& x, const VaeContext& context) const {
    return conv(silu(norm(x, context)));
  }

  Norm norm;
  Conv conv;
};

/// A block without norms.
VaeBlock local(const std::function<Tensor(const Tensor&)>& layer, double reach) {
  return {[=](const Tensor& x, const VaeContext& /*context*/) { return layer(x); }, reach};
}

VaeBlock resnet(const Weights& w, const VaeConfig& c, std::int64_t in, std::int64_t out) {
  const NormConv first(w / "norm1", w / "conv1", c, in, out),
      second(w / "norm2", w / "conv2", c, out, out);
  std::optional<Conv> shortcut;
  if (in != out || w.contains("conv_shortcut.weight"))
    shortcut = Conv(w / "conv_shortcut", in, out, {1, 1});
  const auto apply = [=](const Tensor& x, const VaeContext& context) {
    const Tensor skip = shortcut ? (*shortcut)(x) : x;
    return skip + second(first(x, context), context);
  };
  return {apply, 2};
}

/// One head, over all places.
VaeBlock self_attention(const Weights& w, const VaeConfig& c, std::int64_t width) {
  const Linear q(w / "to_q", width, width), k(w / "to_k", width, width),
      v(w / "to_v", width, width), out(w / "to_out.0", width, width);
  const Norm norm(w / "group_norm", c, width);
  const auto apply = [=](const Tensor& x, const VaeContext& context) {
    const auto places = [&](const Tensor& map) {
      return reshape(transpose(norm(map, context), {0, 2, 3, 1}), {x.size(0), 1, -1, x.size(1)});
    };
    const Tensor h = places(x), all = context.whole ? places(context.whole) : h;
    const Tensor attended = out(attention(q(h), k(all), v(all)));
    return x +
           transpose(reshape(attended, {x.size(0), x.dim(2), x.dim(3), x.size(1)}), {0, 3, 1, 2});
  };
  return {.apply = apply, .is_global = true};
}

/// The first takes `in` channels.
void add_resnets(const Weights& w, const VaeConfig& c, std::int64_t count, std::int64_t in,
                 std::int64_t out, Blocks& blocks) {
  for (std::int64_t i = 0; i < count; ++i)
    blocks.push_back(resnet(w / "resnets" / i, c, i == 0 ? in : out, out));
}

void add_middle(const Weights& w, const VaeConfig& c, std::int64_t width, Blocks& blocks) {
  blocks.push_back(resnet(w / "resnets.0", c, width, width));
  if (c.has_attention) blocks.push_back(self_attention(w / "attentions.0", c, width));
  blocks.push_back(resnet(w / "resnets.1", c, width, width));
}

VaeBlock downsample(const Weights& w, std::int64_t width) {
  const Conv conv(w, width, width, {3, 3}, {.stride = {2, 2}});
  // Two places, and one more where the stride rounds.
  return local([=](const Tensor& x) { return conv(pad(pad(x, 2, 0, 1), 3, 0, 1)); }, 3);
}

VaeBlock upsample(const Weights& w, std::int64_t width) {
  const Conv conv = same_size_conv(w, width, width);
  return local([=](const Tensor& x) { return conv(upsample_nearest(x, 2)); }, 0.5);
}

}  // namespace

Tensor apply_all(const Blocks& blocks, Tensor x) {
  for (const VaeBlock& block : blocks) x = block.apply(x, {});
  return x;
}

Vae::Vae(VaeConfig config, Weights weights)
    : config_(std::move(config)),
      weights_(std::move(weights)),
      mean_(weights_.tensor("bn.running_mean", {config_.token_channels()})),
      deviation_(sqrt(weights_.tensor("bn.running_var", {config_.token_channels()}) +
                      config_.latent_epsilon)) {
  // These take every other weight, so one that is wrong is found now.
  encoder();
  decoder();
}

Shapes Vae::weight_shapes(const VaeConfig& config) {
  return declared_weights([&](const Weights& w) { const Vae vae(config, w); });
}

Blocks Vae::encoder() const {
  const VaeConfig& c = config_;
  const Weights w = weights_ / "encoder";
  const std::int64_t z = c.latent_channels, levels = std::ssize(c.encoder_widths);
  std::int64_t width = c.encoder_widths.front();
  Blocks blocks{local(same_size_conv(w / "conv_in", 3, width), 1)};
  for (std::int64_t i = 0; i < levels; ++i) {
    const Weights level = w / "down_blocks" / i;
    add_resnets(level, c, c.resnets, width, c.encoder_widths[i], blocks);
    width = c.encoder_widths[i];
    if (i + 1 < levels) blocks.push_back(downsample(level / "downsamplers.0.conv", width));
  }
  add_middle(w / "mid_block", c, width, blocks);
  blocks.push_back({NormConv(w / "conv_norm_out", w / "conv_out", c, width, 2 * z), 1});
  if (c.has_quant_conv)
    blocks.push_back(local(Conv(weights_ / "quant_conv", 2 * z, 2 * z, {1, 1}), 0));
  blocks.push_back(local([=](const Tensor& x) { return slice(x, 1, 0, z); }, 0));
  return blocks;
}

Blocks Vae::decoder() const {
  const VaeConfig& c = config_;
  const Weights w = weights_ / "decoder";
  const std::int64_t z = c.latent_channels, levels = std::ssize(c.decoder_widths);
  std::int64_t width = c.decoder_widths.back();
  Blocks blocks;
  if (c.has_post_quant_conv)
    blocks.push_back(local(Conv(weights_ / "post_quant_conv", z, z, {1, 1}), 0));
  blocks.push_back(local(same_size_conv(w / "conv_in", z, width), 1));
  add_middle(w / "mid_block", c, width, blocks);
  for (std::int64_t i = 0; i < levels; ++i) {
    const Weights level = w / "up_blocks" / i;
    const std::int64_t out = c.decoder_widths[levels - 1 - i];
    add_resnets(level, c, c.resnets + 1, width, out, blocks);
    width = out;
    if (i + 1 < levels) blocks.push_back(upsample(level / "upsamplers.0.conv", width));
  }
  blocks.push_back({NormConv(w / "conv_norm_out", w / "conv_out", c, width, 3), 1});
  return blocks;
}

Tensor Vae::to_tokens(const Tensor& latents) const {
  const Dim rows = latents.dim(2) / 2, columns = latents.dim(3) / 2;
  const Tensor patches = reshape(latents, {latents.size(0), latents.size(1), rows, 2, columns, 2});
  const Tensor tokens = reshape(transpose(patches, {0, 2, 4, 1, 3, 5}),
                                {latents.size(0), rows, columns, 4 * latents.size(1)});
  return (tokens - mean_) / deviation_;
}

Tensor Vae::from_tokens(const Tensor& tokens) const {
  const Dim &rows = tokens.dim(1), &columns = tokens.dim(2), channels = tokens.dim(3) / 4;
  const Tensor patches =
      reshape(tokens * deviation_ + mean_, {tokens.size(0), rows, columns, channels, 2, 2});
  return reshape(transpose(patches, {0, 3, 1, 4, 2, 5}),
                 {tokens.size(0), channels, 2 * rows, 2 * columns});
}

}  // namespace warploom::flux2
