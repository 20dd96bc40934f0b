#include <cmath>

#include "base/fail.h"
#include "models/decoder/families/families.h"
#include "models/decoder/recurrent.h"

namespace warploom::decoder {
namespace {

class Mamba2 final : public Family {
 public:
  Mamba2(const Config& config, DecoderConfig& c)
      : sizes_{.heads = read_size(config, "num_heads", 128),
               .groups = read_size(config, "n_groups", 8),
               .key_width = read_size(config, "state_size", 128, ScanSizes::most_features),
               .value_width = read_size(config, "head_dim", 64, ScanSizes::most_features),
               .conv_taps = read_size(config, "conv_kernel", 4, ScanSizes::most_taps)},
        conv_bias_(config.boolean("use_conv_bias", true)),
        bias_(config.boolean("use_bias", false)) {
    sizes_.check(config);
    read_sizes(config, {32768, 4096, 0, 64, 0, 0, 0, 1 << 24}, c);
    c.names = {"backbone", "embeddings", "norm", "layers.0.mixer.A_log", "mixer.in_proj"};
    c.epsilon = config.number("layer_norm_epsilon", 1e-5);
    for (DecoderConfig::Layer& layer : c.layers) layer.is_recurrent = true;
    if (!config.contains("time_step_limit")) return;
    const std::vector<double> limits = config.numbers("time_step_limit");
    if (limits.size() != 2 || !std::isfinite(limits[0]) || limits[0] > limits[1]) {
      fail(ErrorKind::bad_data, "{}: 'time_step_limit' must be a least and a largest step",
           config.origin());
    }
    least_step_ = limits[0];
    if (std::isfinite(limits[1])) largest_step_ = limits[1];
  }

  Tensor mix(const Layer& layer, const Tensor& stream) const override {
    const Blocks mixer = layer / "mixer";
    const Weights& w = mixer.weights;
    const ScanSizes& s = sizes_;
    LayerStates states(layer, s);
    const std::int64_t values = s.all_values(), keys = s.all_keys(),
                       steps_at = values + s.conv_channels();
    const Tensor projected = mixer.linear("in_proj", states.masked(layer.norm("norm", stream)),
                                          steps_at + s.heads, bias_);
    const std::vector<Tensor> recent = states.with_history(slice(projected, -1, values, steps_at));
    const CausalConv conv(mixer / "conv1d", s, conv_bias_);
    const Tensor x = in_heads(states.masked(conv(recent, 0, values)), s.heads);
    const Tensor b = in_heads(states.masked(conv(recent, values, keys)), s.groups);
    const Tensor read = in_heads(states.masked(conv(recent, values + keys, keys)), s.groups);

    Tensor dt = time_step(slice(projected, -1, steps_at, steps_at + s.heads) +
                          w.tensor("dt_bias", {s.heads}));
    if (least_step_ > 0) dt = maximum(dt, least_step_);
    if (largest_step_) dt = minimum(dt, *largest_step_);
    const Tensor y = states.keep(mamba2_scan(x, dt, -exp(w.tensor("A_log", {s.heads})), b, read,
                                             states.scan_options())) +
                     x * unsqueeze(w.tensor("D", {s.heads}), 1);

    const Tensor gated = without_heads(y) * silu(slice(projected, -1, 0, values));
    const Tensor normed = without_heads(rms_norm(in_heads(gated, s.groups), {}, layer.c.epsilon));
    return stream + mixer.linear("out_proj", normed * w.tensor("norm.weight", {values}),
                                 layer.c.width, bias_);
  }

  Tensor feed_forward(const Blocks& /*layer*/, std::int64_t /*index*/,
                      const Tensor& x) const override {
    return x;
  }

  Tensor last_norm(const Blocks& body, const Tensor& x) const override {
    return body.norm("norm_f", x);
  }

 private:
  ScanSizes sizes_;
  bool conv_bias_, bias_;
  double least_step_ = 0;
  std::optional<double> largest_step_;
};

}  // namespace

const FamilyType mamba2{"mamba2", read_as<Mamba2>};

}  // namespace warploom::decoder
