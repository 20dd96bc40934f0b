#include "models/flux2/vae.h"

#include "models/common/loading.h"

namespace warploom::flux2 {
namespace {

using Blocks = std::vector<VaeBlock>;

constexpr double norm_epsilon = 1e-6;

Conv same_size_conv(const Weights& w) { return Conv(w, {.padding = {1, 1}}); }

struct Norm {
  Norm(const Weights& w, const VaeConfig& c) : name(w.scope()), norm(w, c.groups, norm_epsilon) {}
  Tensor operator()(const Tensor& x, const VaeContext& context) const {
    return context.normalise(name, norm, x);
  }

  std::string name;
  GroupNorm norm;
};

struct NormConv {
  NormConv(const Weights& norm, const Weights& conv, const VaeConfig& c)
      : norm(norm, c), conv(same_size_conv(conv)) {}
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

VaeBlock resnet(const Weights& w, const VaeConfig& c) {
  const NormConv first(w / "norm1", w / "conv1", c), second(w / "norm2", w / "conv2", c);
  const auto apply = [=](const Tensor& x, const VaeContext& context) {
    const Tensor skip = w.contains("conv_shortcut.weight") ? Conv(w / "conv_shortcut")(x) : x;
    return skip + second(first(x, context), context);
  };
  return {apply, 2};
}

/// One head, over all places.
VaeBlock self_attention(const Weights& w, const VaeConfig& c) {
  const Linear q(w / "to_q"), k(w / "to_k"), v(w / "to_v"), out(w / "to_out.0");
  const Norm norm(w / "group_norm", c);
  const auto apply = [=](const Tensor& x, const VaeContext& context) {
    const auto places = [&](const Tensor& map) {
      return reshape(transpose(norm(map, context), {0, 2, 3, 1}), {x.size(0), 1, -1, x.size(1)});
    };
    const Tensor h = places(x), all = context.whole ? places(context.whole) : h;
    const Tensor attended = out(attention(q(h), k(all), v(all)));
    return x + transpose(reshape(attended, {x.size(0), x.size(2), x.size(3), -1}), {0, 3, 1, 2});
  };
  return {.apply = apply, .is_global = true};
}

void add_resnets(const Weights& w, const VaeConfig& c, std::int64_t count, Blocks& blocks) {
  for (std::int64_t i = 0; i < count; ++i) blocks.push_back(resnet(w / "resnets" / i, c));
}

void add_middle(const Weights& w, const VaeConfig& c, Blocks& blocks) {
  blocks.push_back(resnet(w / "resnets.0", c));
  if (c.has_attention) blocks.push_back(self_attention(w / "attentions.0", c));
  blocks.push_back(resnet(w / "resnets.1", c));
}

VaeBlock downsample(const Weights& w) {
  const Conv conv(w, {.stride = {2, 2}});
  // Two places, and one more where the stride rounds.
  return local([=](const Tensor& x) { return conv(pad(pad(x, 2, 0, 1), 3, 0, 1)); }, 3);
}

VaeBlock upsample(const Weights& w) {
  const Conv conv = same_size_conv(w);
  return local([=](const Tensor& x) { return conv(upsample_nearest(x, 2)); }, 0.5);
}

}  // namespace

Tensor apply_all(const Blocks& blocks, Tensor x) {
  for (const VaeBlock& block : blocks) x = block.apply(x, {});
  return x;
}

Vae::Vae(VaeConfig config, Weights weights)
    : config_(std::move(config)), weights_(std::move(weights)) {
  for (const auto& [name, shape] : config_.weight_shapes()) check_weight(weights_, name, shape);
}

Blocks Vae::encoder() const {
  const VaeConfig& c = config_;
  const Weights w = weights_ / "encoder";
  Blocks blocks{local(same_size_conv(w / "conv_in"), 1)};
  for (std::int64_t i = 0, levels = std::ssize(c.encoder_widths); i < levels; ++i) {
    add_resnets(w / "down_blocks" / i, c, c.resnets, blocks);
    if (i + 1 < levels) blocks.push_back(downsample(w / "down_blocks" / i / "downsamplers.0.conv"));
  }
  add_middle(w / "mid_block", c, blocks);
  blocks.push_back({NormConv(w / "conv_norm_out", w / "conv_out", c), 1});
  if (c.has_quant_conv) blocks.push_back(local(Conv(weights_ / "quant_conv"), 0));
  const std::int64_t channels = c.latent_channels;
  blocks.push_back(local([=](const Tensor& x) { return slice(x, 1, 0, channels); }, 0));
  return blocks;
}

Blocks Vae::decoder() const {
  const VaeConfig& c = config_;
  const Weights w = weights_ / "decoder";
  Blocks blocks;
  if (c.has_post_quant_conv) blocks.push_back(local(Conv(weights_ / "post_quant_conv"), 0));
  blocks.push_back(local(same_size_conv(w / "conv_in"), 1));
  add_middle(w / "mid_block", c, blocks);
  for (std::int64_t i = 0, levels = std::ssize(c.decoder_widths); i < levels; ++i) {
    add_resnets(w / "up_blocks" / i, c, c.resnets + 1, blocks);
    if (i + 1 < levels) blocks.push_back(upsample(w / "up_blocks" / i / "upsamplers.0.conv"));
  }
  blocks.push_back({NormConv(w / "conv_norm_out", w / "conv_out", c), 1});
  return blocks;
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
