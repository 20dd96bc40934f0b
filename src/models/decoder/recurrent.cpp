#include "models/decoder/recurrent.h"

#include <cmath>

#include "warploom/nn.h"
#include "warploom/sequence_ops.h"

namespace warploom::decoder {
namespace {

using Recurrent = DecoderConfig::Recurrent;

std::int64_t all_keys(const Recurrent& r) { return r.groups * r.key_width; }
std::int64_t all_values(const Recurrent& r) { return r.heads * r.value_width; }
std::int64_t conv_channels(const Recurrent& r) { return 2 * all_keys(r) + all_values(r); }

/// log(1 + exp(x)). Time steps lie far down its tail, where adding 1 would round their digits away.
Tensor softplus(const Tensor& x) {
  const Tensor u = exp(-abs(x));
  const Tensor series = u * (1 - u * (0.5 - u * (1.0 / 3 - u * 0.25)));
  return relu(x) + where(u < 0.04, series, log(1 + u));
}

/// [batch, tokens, heads * width] to [batch, tokens, heads, width].
Tensor in_heads(const Tensor& x, std::int64_t heads) {
  return reshape(x, {x.size(0), x.size(1), heads, -1});
}

Tensor without_heads(const Tensor& x) { return reshape(x, {x.size(0), x.size(1), -1}); }

Tensor masked(const Tensor& x, const Tensor& mask) {
  return mask ? where(unsqueeze(mask, -1), x, 0) : x;
}

/// One layer's two states. It must not outlive its flow.
class LayerStates {
 public:
  LayerStates(Flow& flow, const Recurrent& r, const std::string& name, const RecurrentRows& rows)
      : flow_(flow), rows_(rows), kept_(r.conv_taps - 1) {
    if (!rows.slots) return;
    if (kept_ > 0) {
      recent_ =
          flow.state(name + ".conv", DType::f32, {rows.slot_count, 1, kept_, conv_channels(r)});
    }
    matrices_ = flow.state(name + ".state", DType::f32,
                           {rows.slot_count, r.heads, r.key_width, r.value_width});
  }

  /// x [batch, tokens, channels] after the tokens that the convolution reaches back to. The last
  /// that are not padding are kept for the next run.
  Tensor with_history(const Tensor& x) {
    if (!recent_) return pad(x, 1, kept_, 0);
    const std::int64_t batch = x.size(0), tokens = x.size(1);
    const Tensor before = reshape(gather(recent_, rows_.slots), {batch, kept_, -1});
    Tensor all = concat({where(reshape(rows_.resume, {batch, 1, 1}), before, 0), x}, 1);
    const Tensor last =
        rows_.counts
            ? take_along(all, reshape(rows_.counts, {batch, 1, 1}) + unsqueeze(arange(kept_), 1), 1)
            : slice(all, 1, tokens, tokens + kept_);
    flow_.update(
        cache_write(recent_, unsqueeze(last, 1), full({batch}, 0, DType::i32), rows_.slots));
    return all;
  }

  ScanOptions scan_options() const { return {matrices_, rows_.counts, rows_.slots, rows_.resume}; }

  Tensor keep(const ScanResult& result) {
    if (matrices_) flow_.update(result.state);
    return result.output;
  }

 private:
  Flow& flow_;
  const RecurrentRows& rows_;
  std::int64_t kept_;
  Tensor recent_, matrices_;
};

/// Each channel by itself, over the latest tokens, and then the activation. As a sum of shifted
/// products it fuses with what follows.
struct CausalConv {
  CausalConv(const Weights& w, const DecoderConfig& c)
      : bias(w.optional_tensor("bias")), activation(activation_named(c.activation)) {
    // Stacked, the taps are laid out at load with their channels side by side.
    std::vector<Tensor> rows(c.recurrent.conv_taps);
    for (std::int64_t tap = 0; tap < c.recurrent.conv_taps; ++tap) {
      rows[tap] = reshape(slice(w.tensor("weight"), 2, tap, tap + 1), {1, -1});
    }
    taps = concat(rows, 0);
  }

  /// Channels [first, first + count) of the result, for what LayerStates::with_history gave.
  Tensor operator()(const Tensor& x, std::int64_t first, std::int64_t count) const {
    const auto part = [&](const Tensor& all) { return slice(all, -1, first, first + count); };
    const std::int64_t tokens = x.size(1) - taps.size(0) + 1;
    Tensor total = bias ? part(bias) : Tensor();
    for (std::int64_t tap = 0; tap < taps.size(0); ++tap) {
      const Tensor term = part(slice(x, 1, tap, tap + tokens)) * part(slice(taps, 0, tap, tap + 1));
      total = total ? total + term : term;
    }
    return activation(total);
  }

  Tensor taps, bias;
  Activation activation;
};

Tensor mamba2(const Weights& w, const DecoderConfig& c, LayerStates& states, const Tensor& mask,
              const Tensor& input) {
  const Recurrent& r = c.recurrent;
  const std::int64_t values = all_values(r), keys = all_keys(r),
                     steps_at = values + conv_channels(r);
  const Tensor projected = Linear(w / "in_proj")(input);
  const Tensor recent = states.with_history(slice(projected, -1, values, steps_at));
  const CausalConv conv(w / "conv1d", c);
  const Tensor x = in_heads(masked(conv(recent, 0, values), mask), r.heads);
  const Tensor b = in_heads(masked(conv(recent, values, keys), mask), r.groups);
  const Tensor read = in_heads(masked(conv(recent, values + keys, keys), mask), r.groups);

  Tensor dt = softplus(slice(projected, -1, steps_at, steps_at + r.heads) + w.tensor("dt_bias"));
  if (r.least_step > 0) dt = maximum(dt, r.least_step);
  if (r.largest_step) dt = minimum(dt, *r.largest_step);
  const Tensor y =
      states.keep(mamba2_scan(x, dt, -exp(w.tensor("A_log")), b, read, states.scan_options())) +
      x * unsqueeze(w.tensor("D"), 1);

  const Tensor gated = without_heads(y) * silu(slice(projected, -1, 0, values));
  const Tensor normed = without_heads(rms_norm(in_heads(gated, r.groups), {}, c.epsilon));
  return Linear(w / "out_proj")(normed * w.tensor("norm.weight"));
}

Tensor gated_delta(const Weights& w, const DecoderConfig& c, LayerStates& states, const Tensor& x) {
  const Recurrent& r = c.recurrent;
  const std::int64_t keys = all_keys(r);
  const Tensor recent = states.with_history(Linear(w / "in_proj_qkv")(x));
  const CausalConv conv(w / "conv1d", c);
  const auto unit = [&](std::int64_t first) {
    const Tensor heads = in_heads(conv(recent, first, keys), r.groups);
    return heads * rsqrt(sum(heads * heads, {-1}, true) + 1e-6);
  };
  const Tensor step = softplus(Linear(w / "in_proj_a")(x) + w.tensor("dt_bias"));
  const Tensor y = states.keep(gated_delta_rule(
      unit(0) * (1 / std::sqrt(r.key_width)), unit(keys),
      in_heads(conv(recent, 2 * keys, all_values(r)), r.heads), -exp(w.tensor("A_log")) * step,
      sigmoid(Linear(w / "in_proj_b")(x)), states.scan_options()));

  const Tensor gate = silu(in_heads(Linear(w / "in_proj_z")(x), r.heads));
  return Linear(w / "out_proj")(without_heads(RmsNorm(w / "norm", c.epsilon)(y) * gate));
}

}  // namespace

Tensor mix_recurrently(Flow& flow, const DecoderConfig& config, const std::string& cache,
                       const RecurrentRows& rows, const Tensor& x) {
  LayerStates states(flow, config.recurrent, cache, rows);
  const Tensor input = masked(x, rows.mask);
  return config.recurrent.kind == Recurrent::Kind::mamba2
             ? mamba2(flow.weights() / "mixer", config, states, rows.mask, input)
             : gated_delta(flow.weights() / "linear_attn", config, states, input);
}

std::map<std::string, Shape> recurrent_weight_shapes(const DecoderConfig& config) {
  const Recurrent& r = config.recurrent;
  const bool is_mamba = r.kind == Recurrent::Kind::mamba2;
  const std::string scope = is_mamba ? "mixer." : "linear_attn.";
  std::map<std::string, Shape> shapes{{scope + "A_log", {r.heads}}, {scope + "dt_bias", {r.heads}}};
  const auto add = [&](const std::string& name, Shape weight, bool bias = false) {
    if (bias) shapes[scope + name + ".bias"] = {weight.front()};
    shapes[scope + name + ".weight"] = std::move(weight);
  };
  add("conv1d", {conv_channels(r), 1, r.conv_taps}, r.conv_bias);
  add("norm", {is_mamba ? all_values(r) : r.value_width});
  add("out_proj", {config.width, all_values(r)}, r.bias);
  if (is_mamba) {
    add("in_proj", {all_values(r) + conv_channels(r) + r.heads, config.width}, r.bias);
    shapes[scope + "D"] = {r.heads};
  } else {
    add("in_proj_qkv", {conv_channels(r), config.width});
    add("in_proj_z", {all_values(r), config.width});
    add("in_proj_a", {r.heads, config.width});
    add("in_proj_b", {r.heads, config.width});
  }
  return shapes;
}

bool is_recurrent_state(std::string_view port) {
  return port.ends_with(".conv") || port.ends_with(".state");
}

}  // namespace warploom::decoder
