#include "models/flux2/denoiser.h"

#include <cmath>
#include <functional>

#include "base/fail.h"
#include "models/flux2/lora.h"

namespace warploom::flux2 {
namespace {

/// Part `index` of the last axis, which is cut into `count` equal parts.
Tensor chunk(const Tensor& x, std::int64_t index, std::int64_t count) {
  const std::int64_t size = x.size(-1) / count;
  return slice(x, -1, index * size, (index + 1) * size);
}

Tensor gated(const Tensor& x) { return swiglu(chunk(x, 0, 2), chunk(x, 1, 2)); }

// ---- Conditioning ----

Tensor embed_scalar(const Weights& w, const Tensor& value, const DenoiserConfig& c) {
  const std::int64_t channels = c.time_channels, pairs = channels / 2;
  const Tensor frequencies = constant(Array({pairs}, rope_frequencies(2 * pairs, 10000)));
  const Tensor angles = unsqueeze(value * 1000, -1) * frequencies;
  const Tensor waves = pad(concat({cos(angles), sin(angles)}, -1), -1, 0, channels % 2);
  const AdaptedLinear first(w / "linear_1", channels, c.width()),
      second(w / "linear_2", c.width(), c.width());
  return second(silu(first(waves)));
}

/// What the time does to one branch of a block. All blocks of a kind share it.
struct Modulation {
  Tensor operator()(const Tensor& x) const {
    return layer_norm(x, {}, {}, epsilon) * (1 + scale) + shift;
  }

  Tensor shift, scale, gate;
  double epsilon;
};

/// Each axis of the ids turns its own run of a head's features.
Rotary rotary_at(const Tensor& ids, const DenoiserConfig& c) {
  std::vector<Tensor> angles;
  for (const std::int64_t features : c.rope_axes) {
    const std::int64_t axis = std::ssize(angles);
    const Array frequencies({features / 2}, rope_frequencies(features, c.rope_base));
    angles.push_back(slice(ids, 1, axis, axis + 1) * constant(frequencies));
  }
  const Tensor all = concat(angles, 1);
  return {cos(all), sin(all), RopePairs::adjacent};
}

// ---- Blocks ----

/// Each is [batch, heads, tokens, features].
struct Heads {
  Tensor queries, keys, values;
};

/// Gives [batch, tokens, width]. It is called once by each block, in order.
using Attend = std::function<Tensor(const Heads&)>;

Tensor attend_to_all(const Heads& h) { return merge_heads(attention(h.queries, h.keys, h.values)); }

struct HeadSplitter {
  HeadSplitter(const Weights& q, const Weights& k, const DenoiserConfig& c)
      : heads(c.heads), q_norm(q, c.head_width, c.epsilon), k_norm(k, c.head_width, c.epsilon) {}

  Heads operator()(const Tensor& q, const Tensor& k, const Tensor& v, const Rotary& rotate) const {
    return {rotate(q_norm(split_heads(q, heads))), rotate(k_norm(split_heads(k, heads))),
            split_heads(v, heads)};
  }

  std::int64_t heads;
  RmsNorm q_norm, k_norm;
};

struct StreamNames {
  std::string_view embedder, modulation, q, k, v, q_norm, k_norm, out, mlp;
};
// clang-format off
constexpr StreamNames text_names{"context_embedder", "double_stream_modulation_txt", "add_q_proj",
    "add_k_proj", "add_v_proj", "norm_added_q", "norm_added_k", "to_add_out", "ff_context"};
constexpr StreamNames image_names{"x_embedder", "double_stream_modulation_img", "to_q",
    "to_k", "to_v", "norm_q", "norm_k", "to_out.0", "ff"};
// clang-format on

/// The text or the image, on its way through the dual-stream blocks.
struct Stream {
  Tensor x, ids;
  Rotary rotate;
  Modulation for_attention, for_mlp;
  StreamNames names;
};

/// One stream's half of a dual-stream block. The halves meet only in attention.
struct HalfBlock {
  HalfBlock(const Weights& w, const StreamNames& n, const DenoiserConfig& c)
      : split(w / "attn" / n.q_norm, w / "attn" / n.k_norm, c),
        q(w / "attn" / n.q, c.width(), c.width()),
        k(w / "attn" / n.k, c.width(), c.width()),
        v(w / "attn" / n.v, c.width(), c.width()),
        out(w / "attn" / n.out, c.width(), c.width()),
        up(w / n.mlp / "linear_in", c.width(), 2 * c.mlp_width),
        down(w / n.mlp / "linear_out", c.mlp_width, c.width()) {}

  Heads before_attention(const Stream& s) const {
    const Tensor h = s.for_attention(s.x);
    return split(q(h), k(h), v(h), s.rotate);
  }

  Tensor after_attention(const Stream& s, const Tensor& attended) const {
    const Tensor x = s.x + s.for_attention.gate * out(attended);
    return x + s.for_mlp.gate * down(gated(up(s.for_mlp(x))));
  }

  HeadSplitter split;
  AdaptedLinear q, k, v, out, up, down;
};

/// Attention and the MLP side by side, between two shared linears.
struct SingleBlock {
  SingleBlock(const Weights& w, const DenoiserConfig& c)
      : split(w / "norm_q", w / "norm_k", c),
        in(w / "to_qkv_mlp_proj", c.width(), 3 * c.width() + 2 * c.mlp_width),
        out(w / "to_out", c.width() + c.mlp_width, c.width()) {}

  Tensor operator()(const Tensor& x, const Modulation& modulate, const Rotary& rotate,
                    const Attend& attend) const {
    const Tensor h = in(modulate(x));
    const Tensor qkv = slice(h, -1, 0, 3 * x.size(-1));
    const Tensor mlp = slice(h, -1, qkv.size(-1), h.size(-1));
    const Heads heads = split(chunk(qkv, 0, 3), chunk(qkv, 1, 3), chunk(qkv, 2, 3), rotate);
    return x + modulate.gate * out(concat({attend(heads), gated(mlp)}, -1));
  }

  HeadSplitter split;
  AdaptedLinear in, out;
};

/// One member of each of `parts`, joined along the axis of the tokens.
template <typename Part>
Tensor join(const std::vector<Part>& parts, Tensor Part::* member) {
  std::vector<Tensor> members;
  members.reserve(parts.size());
  for (const Part& part : parts) members.push_back(part.*member);
  return concat(members, -2);
}

// ---- The network ----

/// One pass through the network, at one time.
class Pass {
 public:
  Pass(const DenoiserConfig& config, Weights weights, const Tensor& time, Attend attend)
      : c_(config),
        w_(std::move(weights)),
        time_(unsqueeze(silu(time), 1)),
        attend_(std::move(attend)) {}

  Stream embed_text(const Tokens& text) const { return embed(text, text_names, c_.text_width); }
  Stream embed_image(const Tokens& image) const {
    return embed(image, image_names, c_.in_channels);
  }

  std::vector<Stream> dual_blocks(std::vector<Stream> streams) const {
    for (std::int64_t i = 0; i < c_.dual_blocks; ++i) {
      const auto half = [&](const Stream& s) {
        return HalfBlock(w_ / "transformer_blocks" / i, s.names, c_);
      };
      std::vector<Heads> heads;
      heads.reserve(streams.size());
      for (const Stream& s : streams) heads.push_back(half(s).before_attention(s));
      const Tensor attended = attend_(
          {join(heads, &Heads::queries), join(heads, &Heads::keys), join(heads, &Heads::values)});
      Dim end = 0;
      for (Stream& s : streams) {
        end += s.x.dim(1);
        s.x = half(s).after_attention(s, slice(attended, 1, end - s.x.dim(1), end));
      }
    }
    return streams;
  }

  Tensor single_blocks(const std::vector<Stream>& streams) const {
    const Modulation modulate = modulation(factors_of("single_stream_modulation", 3));
    const Rotary rotate = rotary_at(join(streams, &Stream::ids), c_);
    Tensor x = join(streams, &Stream::x);
    for (std::int64_t i = 0; i < c_.single_blocks; ++i) {
      x = SingleBlock(w_ / "single_transformer_blocks" / i / "attn", c_)(x, modulate, rotate,
                                                                         attend_);
    }
    return x;
  }

  Tensor project(const Tensor& x) const {
    const Tensor factors = factors_of("norm_out", 2);
    const Modulation modulate{
        .shift = chunk(factors, 1, 2), .scale = chunk(factors, 0, 2), .epsilon = c_.epsilon};
    return AdaptedLinear(w_ / "proj_out", c_.width(), c_.out_channels)(modulate(x));
  }

 private:
  Stream embed(const Tokens& tokens, const StreamNames& names, std::int64_t channels) const {
    const Tensor factors = factors_of(names.modulation, 6);
    return {AdaptedLinear(w_ / names.embedder, channels, c_.width())(tokens.values),
            tokens.ids,
            rotary_at(tokens.ids, c_),
            modulation(chunk(factors, 0, 2)),
            modulation(chunk(factors, 1, 2)),
            names};
  }

  Tensor factors_of(std::string_view name, std::int64_t count) const {
    return AdaptedLinear(w_ / name / "linear", c_.width(), count * c_.width())(time_);
  }

  Modulation modulation(const Tensor& factors) const {
    return {chunk(factors, 0, 3), chunk(factors, 1, 3), chunk(factors, 2, 3), c_.epsilon};
  }

  const DenoiserConfig& c_;
  Weights w_;
  Tensor time_;
  Attend attend_;
};

}  // namespace

Denoiser::Denoiser(DenoiserConfig config, Weights weights)
    : config_(std::move(config)), weights_(std::move(weights)) {
  for (const auto& [stack, count] : {std::pair("transformer_blocks", config_.dual_blocks),
                                     {"single_transformer_blocks", config_.single_blocks}}) {
    if ((weights_ / stack / count).names().empty()) continue;
    fail(ErrorKind::bad_data,
         "'{}' has more than the {} blocks that the config states; the config and the weights must "
         "come from the same model",
         stack, count);
  }
  // One pass takes every weight, so one that is wrong is found now.
  const Tensor ids = full({1, std::ssize(config_.rope_axes)}, 0), time = full({1}, 0);
  velocity({full({1, 1, config_.in_channels}, 0), ids}, {full({1, 1, config_.text_width}, 0), ids},
           embed_time({time, time}));
}

Shapes Denoiser::weight_shapes(const DenoiserConfig& config) {
  return declared_weights([&](const Weights& w) { const Denoiser denoiser(config, w); });
}

Tensor Denoiser::embed_time(const Times& times) const {
  const Weights first = weights_ / "time_guidance_embed";
  const auto embed = [&](const Weights& preferred, const Tensor& time) {
    const auto part = [&](std::string_view name, const Tensor& value) {
      const Weights& owner = (preferred / name).names().empty() ? first : preferred;
      return embed_scalar(owner / name, value, config_);
    };
    const Tensor embedded = part("timestep_embedder", time);
    const bool is_guided = times.guidance && config_.embeds_guidance;
    return is_guided ? embedded + part("guidance_embedder", times.guidance) : embedded;
  };
  Tensor now = embed(first, times.timestep);
  if (!times.target) return now;
  return (now + embed(weights_ / "time_guidance_embed_target", times.target)) / 2;
}

Tensor Denoiser::velocity(const Tokens& image, const Tokens& text, const Tensor& time,
                          const std::vector<KeysValues>& references) const {
  std::size_t block = 0;
  const Pass pass(config_, weights_, time, [&](const Heads& h) {
    if (references.empty()) return attend_to_all(h);
    const auto& [keys, values] = references.at(block++);
    return attend_to_all({h.queries, concat({h.keys, keys}, 2), concat({h.values, values}, 2)});
  });
  const Tensor x =
      pass.single_blocks(pass.dual_blocks({pass.embed_text(text), pass.embed_image(image)}));
  return pass.project(slice(x, 1, text.values.dim(1), x.dim(1)));
}

Tensor Denoiser::dual_section(const Tokens& image, const Tokens& text, const Tensor& time) const {
  const Pass pass(config_, weights_, time, attend_to_all);
  return pass.dual_blocks({pass.embed_text(text), pass.embed_image(image)}).back().x;
}

std::vector<KeysValues> Denoiser::keys_of(const Tokens& references, const Tensor& time) const {
  std::vector<KeysValues> seen;
  const Pass pass(config_, weights_, time, [&](const Heads& h) {
    seen.push_back({h.keys, h.values});
    return attend_to_all(h);
  });
  pass.single_blocks(pass.dual_blocks({pass.embed_image(references)}));
  return seen;
}

}  // namespace warploom::flux2
