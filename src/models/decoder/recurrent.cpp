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
  return reshape(x, {x.dim(0), x.dim(1), heads, -1});
}

Tensor without_heads(const Tensor& x) { return reshape(x, {x.dim(0), x.dim(1), -1}); }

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

  /// For each tap of the convolution, what it reads for x [batch, tokens, channels]; the last tap
  /// reads x itself. The latest tokens that are not padding are kept for the next run.
  std::vector<Tensor> with_history(const Tensor& x) {
    if (recent_ && rows_.starts) return with_ragged_history(x);
    const Dim &batch = x.dim(0), &tokens = x.dim(1);
    const Tensor all = recent_ ? concat({earlier(), x}, 1) : pad(x, 1, kept_, 0);
    if (recent_) {
      keep_tokens(
          rows_.counts
              ? take_along(all, reshape(rows_.counts, {batch, 1, 1}) + unsqueeze(arange(kept_), 1),
                           1)
              : slice(all, 1, tokens, tokens + kept_));
    }
    std::vector<Tensor> taps;
    for (std::int64_t tap = 0; tap <= kept_; ++tap)
      taps.push_back(slice(all, 1, tap, tap + tokens));
    return taps;
  }

  ScanOptions scan_options() const {
    return {matrices_, rows_.counts, rows_.slots, rows_.resume, rows_.starts};
  }

  Tensor keep(const ScanResult& result) {
    if (matrices_) flow_.update(result.state);
    return result.output;
  }

 private:
  /// [rows, kept, channels]
  Tensor earlier() const {
    const Dim& rows = rows_.slots.dim(0);
    return where(reshape(rows_.resume, {rows, 1, 1}),
                 reshape(gather(recent_, rows_.slots), {rows, kept_, -1}), 0);
  }

  void keep_tokens(const Tensor& last) {
    flow_.update(
        cache_write(recent_, unsqueeze(last, 1), full({last.dim(0)}, 0, DType::i32), rows_.slots));
  }

  std::vector<Tensor> with_ragged_history(const Tensor& x) {
    const Dim &rows = rows_.slots.dim(0), &tokens = x.dim(1);
    const Tensor all = concat({reshape(earlier(), {-1, x.dim(2)}), reshape(x, {tokens, -1})}, 0);
    // `place` counts through a row's earlier tokens, and then through its new ones.
    const auto token_at = [&](const Tensor& row, const Tensor& start, const Tensor& place) {
      return gather(all, place + where(place < kept_, row * kept_, start + (rows - 1) * kept_));
    };
    keep_tokens(token_at(unsqueeze(arange(rows), 1), unsqueeze(rows_.starts, 1),
                         unsqueeze(rows_.counts, 1) + arange(kept_)));
    const Tensor starts = gather(rows_.starts, rows_.rows);
    std::vector<Tensor> taps;
    for (std::int64_t tap = 0; tap < kept_; ++tap) {
      taps.push_back(unsqueeze(token_at(rows_.rows, starts, arange(tokens) - starts + tap), 0));
    }
    taps.push_back(x);
    return taps;
  }

  Flow& flow_;
  const RecurrentRows& rows_;
  std::int64_t kept_;
  Tensor recent_, matrices_;
};

/// Each channel by itself, over the latest tokens, and then the activation. As a sum of shifted
/// products it fuses with what follows.
struct CausalConv {
  CausalConv(const Weights& w, const DecoderConfig& c)
      : activation(activation_named(c.activation)) {
    const std::int64_t channels = conv_channels(c.recurrent);
    const Conv conv(w, channels, channels, {c.recurrent.conv_taps}, {.groups = channels},
                    c.recurrent.conv_bias);
    bias = conv.bias;
    // Stacked, the taps are laid out at load with their channels side by side.
    std::vector<Tensor> rows(c.recurrent.conv_taps);
    for (std::int64_t tap = 0; tap < c.recurrent.conv_taps; ++tap) {
      rows[tap] = reshape(slice(conv.weight, 2, tap, tap + 1), {1, -1});
    }
    taps = concat(rows, 0);
  }

  /// Channels [first, first + count) of the result, for what LayerStates::with_history gave.
  Tensor operator()(const std::vector<Tensor>& x, std::int64_t first, std::int64_t count) const {
    const auto part = [&](const Tensor& all) { return slice(all, -1, first, first + count); };
    Tensor total = bias ? part(bias) : Tensor();
    for (std::int64_t tap = 0; tap < taps.size(0); ++tap) {
      const Tensor term = part(x[tap]) * part(slice(taps, 0, tap, tap + 1));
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
  const Tensor projected = Linear(w / "in_proj", c.width, steps_at + r.heads, r.bias)(input);
  const std::vector<Tensor> recent = states.with_history(slice(projected, -1, values, steps_at));
  const CausalConv conv(w / "conv1d", c);
  const Tensor x = in_heads(masked(conv(recent, 0, values), mask), r.heads);
  const Tensor b = in_heads(masked(conv(recent, values, keys), mask), r.groups);
  const Tensor read = in_heads(masked(conv(recent, values + keys, keys), mask), r.groups);

  Tensor dt =
      softplus(slice(projected, -1, steps_at, steps_at + r.heads) + w.tensor("dt_bias", {r.heads}));
  if (r.least_step > 0) dt = maximum(dt, r.least_step);
  if (r.largest_step) dt = minimum(dt, *r.largest_step);
  const Tensor y = states.keep(mamba2_scan(x, dt, -exp(w.tensor("A_log", {r.heads})), b, read,
                                           states.scan_options())) +
                   x * unsqueeze(w.tensor("D", {r.heads}), 1);

  const Tensor gated = without_heads(y) * silu(slice(projected, -1, 0, values));
  const Tensor normed = without_heads(rms_norm(in_heads(gated, r.groups), {}, c.epsilon));
  return Linear(w / "out_proj", values, c.width,
                r.bias)(normed * w.tensor("norm.weight", {values}));
}

Tensor gated_delta(const Weights& w, const DecoderConfig& c, LayerStates& states, const Tensor& x) {
  const Recurrent& r = c.recurrent;
  const std::int64_t keys = all_keys(r);
  const auto project = [&](std::string_view name, std::int64_t out) {
    return Linear(w / name, c.width, out, false)(x);
  };
  const std::vector<Tensor> recent = states.with_history(project("in_proj_qkv", conv_channels(r)));
  const CausalConv conv(w / "conv1d", c);
  const auto unit = [&](std::int64_t first) {
    const Tensor heads = in_heads(conv(recent, first, keys), r.groups);
    return heads * rsqrt(sum(heads * heads, {-1}, true) + 1e-6);
  };
  const Tensor step = softplus(project("in_proj_a", r.heads) + w.tensor("dt_bias", {r.heads}));
  const Tensor y =
      states.keep(gated_delta_rule(unit(0) * (1 / std::sqrt(r.key_width)), unit(keys),
                                   in_heads(conv(recent, 2 * keys, all_values(r)), r.heads),
                                   -exp(w.tensor("A_log", {r.heads})) * step,
                                   sigmoid(project("in_proj_b", r.heads)), states.scan_options()));

  const Tensor gate = silu(in_heads(project("in_proj_z", all_values(r)), r.heads));
  const Tensor gated = RmsNorm(w / "norm", r.value_width, c.epsilon)(y) * gate;
  return Linear(w / "out_proj", all_values(r), c.width, r.bias)(without_heads(gated));
}

}  // namespace

Tensor mix_recurrently(Flow& flow, const DecoderConfig& config, const std::string& cache,
                       const RecurrentRows& rows, const Tensor& x) {
  LayerStates states(flow, config.recurrent, cache, rows);
  const Tensor input = masked(x, rows.mask);
  const Weights w = flow.weights() / mixer_scope(config);
  return config.recurrent.kind == Recurrent::Kind::mamba2
             ? mamba2(w, config, states, rows.mask, input)
             : gated_delta(w, config, states, input);
}

std::string_view mixer_scope(const DecoderConfig& config) {
  return config.recurrent.kind == Recurrent::Kind::mamba2 ? "mixer" : "linear_attn";
}

}  // namespace warploom::decoder
