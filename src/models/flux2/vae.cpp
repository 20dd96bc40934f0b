#include "models/flux2/vae.h"

#include "models/common/loading.h"
#include "warploom/nn.h"

namespace warploom::flux2 {
namespace {

constexpr double norm_epsilon = 1e-6;

Conv same_size_conv(const Weights& w) { return Conv(w, {.padding = {1, 1}}); }

struct NormConv {
  NormConv(const Weights& norm, const Weights& conv, const VaeConfig& c)
      : norm(norm, c.groups, norm_epsilon), conv(same_size_conv(conv)) {}
  Tensor operator()(const Tensor& x) const { return conv(silu(norm(x))); }

  GroupNorm norm;
  Conv conv;
};

Tensor resnet(const Weights& w, const VaeConfig& c, const Tensor& x) {
  const NormConv first(w / "norm1", w / "conv1", c), second(w / "norm2", w / "conv2", c);
  const Tensor skip = w.contains("conv_shortcut.weight") ? Conv(w / "conv_shortcut")(x) : x;
  return skip + second(first(x));
}

Tensor resnets(const Weights& w, const VaeConfig& c, std::int64_t count, Tensor x) {
  for (std::int64_t i = 0; i < count; ++i) x = resnet(w / "resnets" / i, c, x);
  return x;
}

/// One head, over all places.
Tensor self_attention(const Weights& w, const VaeConfig& c, const Tensor& x) {
  const Linear q(w / "to_q"), k(w / "to_k"), v(w / "to_v"), out(w / "to_out.0");
  const Tensor normed = GroupNorm(w / "group_norm", c.groups, norm_epsilon)(x);
  const Tensor h = reshape(transpose(normed, {0, 2, 3, 1}), {x.size(0), 1, -1, x.size(1)});
  const Tensor attended = out(attention(q(h), k(h), v(h)));
  return x + transpose(reshape(attended, {x.size(0), x.size(2), x.size(3), -1}), {0, 3, 1, 2});
}

Tensor middle(const Weights& w, const VaeConfig& c, Tensor x) {
  x = resnet(w / "resnets.0", c, x);
  if (c.has_attention) x = self_attention(w / "attentions.0", c, x);
  return resnet(w / "resnets.1", c, x);
}

Tensor downsample(const Weights& w, const Tensor& x) {
  return Conv(w, {.stride = {2, 2}})(pad(pad(x, 2, 0, 1), 3, 0, 1));
}

Tensor upsample(const Weights& w, const Tensor& x) {
  return same_size_conv(w)(upsample_nearest(x, 2));
}

}  // namespace

Vae::Vae(VaeConfig config, Weights weights)
    : config_(std::move(config)), weights_(std::move(weights)) {
  for (const auto& [name, shape] : config_.weight_shapes()) check_weight(weights_, name, shape);
}

Tensor Vae::encode(const Tensor& image) const {
  const VaeConfig& c = config_;
  const Weights w = weights_ / "encoder";
  Tensor x = same_size_conv(w / "conv_in")(image);
  for (std::int64_t i = 0, levels = std::ssize(c.encoder_widths); i < levels; ++i) {
    x = resnets(w / "down_blocks" / i, c, c.resnets, x);
    if (i + 1 < levels) x = downsample(w / "down_blocks" / i / "downsamplers.0.conv", x);
  }
  x = NormConv(w / "conv_norm_out", w / "conv_out", c)(middle(w / "mid_block", c, x));
  if (c.has_quant_conv) x = Conv(weights_ / "quant_conv")(x);
  return slice(x, 1, 0, c.latent_channels);
}

Tensor Vae::decode(const Tensor& latents) const {
  const VaeConfig& c = config_;
  const Weights w = weights_ / "decoder";
  Tensor x = c.has_post_quant_conv ? Conv(weights_ / "post_quant_conv")(latents) : latents;
  x = middle(w / "mid_block", c, same_size_conv(w / "conv_in")(x));
  for (std::int64_t i = 0, levels = std::ssize(c.decoder_widths); i < levels; ++i) {
    x = resnets(w / "up_blocks" / i, c, c.resnets + 1, x);
    if (i + 1 < levels) x = upsample(w / "up_blocks" / i / "upsamplers.0.conv", x);
  }
  return NormConv(w / "conv_norm_out", w / "conv_out", c)(x);
}

Tensor Vae::to_tokens(const Tensor& latents) const {
  const std::int64_t rows = latents.size(2) / 2, columns = latents.size(3) / 2;
  const Tensor patches = reshape(latents, {latents.size(0), -1, rows, 2, columns, 2});
  const Tensor tokens =
      reshape(transpose(patches, {0, 2, 4, 1, 3, 5}), {latents.size(0), rows, columns, -1});
  return (tokens - weights_.tensor("bn.running_mean")) / deviation();
}

Tensor Vae::from_tokens(const Tensor& tokens) const {
  const std::int64_t rows = tokens.size(1), columns = tokens.size(2);
  const Tensor patches = reshape(tokens * deviation() + weights_.tensor("bn.running_mean"),
                                 {tokens.size(0), rows, columns, -1, 2, 2});
  return reshape(transpose(patches, {0, 3, 1, 4, 2, 5}),
                 {tokens.size(0), -1, 2 * rows, 2 * columns});
}

Tensor Vae::deviation() const {
  return sqrt(weights_.tensor("bn.running_var") + config_.latent_epsilon);
}

}  // namespace warploom::flux2
