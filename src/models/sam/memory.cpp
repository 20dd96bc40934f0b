#include "models/sam/memory.h"

#include <cmath>

#include "base/fail.h"
#include "models/common/loading.h"
#include "warploom/ops/resampling.h"

namespace warploom::sam {
namespace {

/// Older conditioning frames lose their pointers, so that the work for a frame is bounded.
constexpr std::int64_t pointer_limit = 64;

Tensor shrink_masks(const Weights& w, const MemoryConfig& c, Tensor x) {
  const ConvOptions options{.stride = {c.mask_stride, c.mask_stride},
                            .padding = {c.mask_padding, c.mask_padding}};
  for (std::int64_t i = 0; i < c.mask_layers; ++i) {
    const std::int64_t in = x.size(1), out = in * c.mask_stride * c.mask_stride;
    x = Conv(w / "layers" / i / "conv", in, out, {c.mask_kernel, c.mask_kernel}, options)(x);
    x = c.mask_activation(norm_channels(LayerNorm(w / "layers" / i / "layer_norm", out, 1e-6), x));
  }
  return Conv(w / "final_conv", x.size(1), c.width, {1, 1})(x);
}

/// A block of ConvNeXt.
Tensor fuse(const Weights& w, const MemoryConfig& c, const Tensor& x) {
  const std::int64_t d = c.width, k = c.fuser_kernel;
  const Conv spread(w / "depthwise_conv", d, d, {k, k}, {.padding = {k / 2, k / 2}, .groups = d});
  const Mlp mlp(w, d, c.fuser_width, c.fuser_activation, "pointwise_conv1", "pointwise_conv2");
  const Tensor h = LayerNorm(w / "layer_norm", d, 1e-6)(map_to_grid(spread(x)));
  return x + grid_to_map(w.tensor("scale", {d}) * mlp(h));
}

/// Sines and then cosines of distances [rows, n], as [rows, n, channels].
Tensor date_code(const Weights& w, const MemoryConfig& c, const Tensor& distances) {
  std::vector<float> rates(c.width / 2);
  for (std::size_t i = 0; i < rates.size(); ++i) {
    const double exponent = static_cast<double>(i - i % 2) / static_cast<double>(rates.size());
    rates[i] = static_cast<float>(std::pow(10000.0, -exponent));
  }
  const Tensor angles = unsqueeze(distances, -1) * constant(Array({c.width / 2}, rates));
  return Linear(w / "temporal_positional_encoding_projection_layer", c.width,
                c.channels)(concat({sin(angles), cos(angles)}, -1));
}

/// A recollection as keys and values, [rows, frames, cells, channels]. With each row's pointers
/// right after its last memory, one length hides all the padding.
struct Past {
  Past(const MemoryNetwork& network, const Recollection& past) {
    const MemoryConfig& c = network.config;
    const Weights& w = network.head.body;
    const Dim &rows = past.memories.dim(0), &frames = past.memories.dim(1);
    const std::int64_t side = network.head.side, n = past.pointers.size(1);
    const std::int64_t pieces = c.width / c.channels;
    const auto as_frame = [&](const Tensor& x) {
      return pad(reshape(x, {rows, 1, n * pieces, c.channels}), 2, 0, side * side - n * pieces);
    };
    Tensor dated = reshape(past.pointers, {rows, n, pieces, c.channels});
    if (c.dates_pointers) dated = dated + unsqueeze(date_code(w, c, past.distances), 2);

    const Tensor table =
        w.tensor("memory_temporal_positional_encoding", {c.recent + 1, 1, 1, c.channels});
    const Tensor dates =
        gather(reshape(table, {-1, 1, c.channels}), where(past.ages > 0, past.ages - 1, c.recent));
    const Tensor placed = past.memories + (sine_positions(side, side, c.channels) + dates);

    is_pointers =
        reshape(equal(arange(frames), unsqueeze(past.memory_counts, 1)), {rows, frames, 1, 1});
    keys = where(is_pointers, as_frame(dated), placed);
    values = where(is_pointers, as_frame(past.pointers), past.memories);
    lengths = past.memory_counts * (side * side) + past.pointer_counts * pieces;
  }

  Tensor keys, values, is_pointers, lengths;
};

/// Its attention has one head. x is [rows, 1, cells, width], and has one row for all the objects
/// until it has seen their memories.
struct MemoryLayer {
  MemoryLayer(const Weights& w, const MemoryConfig& c)
      : self(attention_in(w / "self_attn", c)),
        q(w / "cross_attn_image.q_proj", c.width, c.width),
        k(w / "cross_attn_image.k_proj", c.channels, c.width),
        v(w / "cross_attn_image.v_proj", c.channels, c.width),
        out(w / "cross_attn_image.o_proj", c.width, c.width),
        norm1(usual_norm(w / "layer_norm1", c.width)),
        norm2(usual_norm(w / "layer_norm2", c.width)),
        norm3(usual_norm(w / "layer_norm3", c.width)),
        mlp(w, c.width, c.mlp_width, c.activation, "linear1", "linear2") {}

  Tensor operator()(Tensor x, const Past& past, const Rotary& rotate) const {
    const Tensor h = norm1(x);
    x = x + self.out(attention(rotate(self.q(h)), rotate(self.k(h)), self.v(h)));
    x = x + recall(norm2(x), past, rotate);
    return x + mlp(norm3(x));
  }

  /// The weights of a softmax sum to one, so the values can be projected after it. Until then they
  /// are a quarter as wide.
  Tensor recall(const Tensor& x, const Past& past, const Rotary& rotate) const {
    const Dim& rows = past.keys.dim(0);
    const auto in_line = [&](const Tensor& t) {
      return reshape(t, {rows, 1, t.dim(1) * t.dim(2), t.dim(3)});
    };
    const Tensor keys = k(past.keys);
    const Tensor queries = expand(rotate(q(x)), {rows, 1, x.dim(2), x.dim(3)});
    return out(v(attention(queries, in_line(where(past.is_pointers, keys, rotate(keys))),
                           in_line(past.values), {.key_lengths = past.lengths})));
  }

  MultiHeadAttention self;
  Linear q, k, v, out;
  LayerNorm norm1, norm2, norm3;
  Mlp mlp;
};

}  // namespace

MemoryNetwork::MemoryNetwork(const Head& head, std::int64_t usual_anchors)
    : head(head), config(head.config.source, usual_anchors) {
  const std::int64_t d = config.width, side = head.side;
  if (d != head.config.width || max_pointers() < config.pointers) {
    fail(ErrorKind::bad_data, "{}: the sizes of the memory do not fit those of the mask decoder",
         head.config.source.origin());
  }
  check_depth(head.body / "memory_attention", config.layers, "linear1.weight");
  check_depth(head.body / "memory_encoder.memory_fuser", config.fuser_layers, "scale");
  const Tensor map = full({1, d, side, side}, 0), mask = full({1, 1, 16 * side, 16 * side}, 0);
  const Tensor one = full({1, 1}, 1), count = full({1}, 0, DType::i32), token = full({1, 1, d}, 0);
  attend(map, {unsqueeze(encode(map, mask, one > 0), 1), cast(one, DType::i32), count, token, one,
               count});
  pointer_of({.object_logit = one, .tokens = token});
  mask_prompt(mask);
}

std::int64_t MemoryNetwork::max_pointers() const {
  return std::min(pointer_limit, cells() / (config.width / config.channels));
}

Tensor MemoryNetwork::encode(const Tensor& map, const Tensor& masks, const Tensor& in_view) const {
  const MemoryConfig& c = config;
  const Weights w = head.body / "memory_encoder";
  Tensor x = Conv(w / "feature_projection", c.width, c.width, {1, 1})(map) +
             shrink_masks(w / "mask_downsampler", c, masks * c.mask_scale + c.mask_bias);
  for (std::int64_t i = 0; i < c.fuser_layers; ++i) x = fuse(w / "memory_fuser.layers" / i, c, x);
  x = grid_to_tokens(map_to_grid(Conv(w / "projection", c.width, c.channels, {1, 1})(x)));
  if (!c.marks_occlusion) return x;
  const Tensor mark = head.body.tensor("occlusion_spatial_embedding_parameter", {1, c.channels});
  return x + unsqueeze(where(in_view, 0, mark), 1);
}

Tensor MemoryNetwork::attend(const Tensor& map, const Recollection& past) const {
  const Weights w = head.body / "memory_attention";
  const std::int64_t d = config.width, side = head.side;
  const Rotary rotate = axial_rotary(d, config.rope_base, side, side);
  const Past keys_and_values(*this, past);
  Tensor x = reshape(map_to_grid(map), {1, 1, cells(), d}) + 0.1 * sine_positions(side, side, d);
  for (std::int64_t i = 0; i < config.layers; ++i)
    x = MemoryLayer(w / "layers" / i, config)(x, keys_and_values, rotate);
  return grid_to_map(reshape(usual_norm(w / "layer_norm", d)(x), {x.dim(0), side, side, d}));
}

Tensor MemoryNetwork::pointer_of(const Selection& found) const {
  const std::int64_t d = config.width;
  const Perceptron project(head.body / "object_pointer_proj", d, d, d, 3);
  return unless_absent(found.object_logit > 0,
                       project(reshape(found.tokens, {found.tokens.dim(0), d})));
}

Tensor MemoryNetwork::unless_absent(const Tensor& in_view, const Tensor& pointer) const {
  return where(in_view, pointer, head.body.tensor("no_object_pointer", {1, config.width}));
}

Tensor MemoryNetwork::mask_prompt(const Tensor& masks) const {
  const Conv shrink(head.body / "mask_downsample", 1, 1, {4, 4}, {.stride = {4, 4}});
  return stretched(shrink(masks), head.mask_side());
}

Tensor stretched(const Tensor& map, std::int64_t side) {
  const bool shrinks = side < map.size(-1);
  return resize(map, {side, side}, {.antialias = shrinks, .exclude_outside = shrinks});
}

}  // namespace warploom::sam
