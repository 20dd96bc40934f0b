#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

/// [batch..., heads, rows, columns], with its batch axes expanded to these and merged. One that has
/// no batch of its own may keep a batch of 1.
Tensor with_one_batch(const Tensor& x, const Dims& batch, bool may_share) {
  const Dims all = Dims(batch.size() + 3, 1) + x.dims();
  const Dims own(all.end() - 3, all.end());
  if (may_share && always_equal(product(Dims(all.begin(), all.end() - 3)), 1))
    return reshape(x, Dims{1} + own);
  return reshape(expand(x, batch + own), Dims{product(batch)} + own);
}

Tensor bias_of(const Tensor& mask) {
  return mask.dtype() == DType::boolean ? where(mask, 0.0, -infinity) : mask;
}

/// To drop some weights they are made explicit, by attending to the identity.
Tensor attended(const Call& c, const Tensor& q, const Tensor& k, const Tensor& v,
                const AttentionOptions& options) {
  const double kept = 1 - c.real("dropout_p", 0);
  if (kept == 1) return attention(q, k, v, options);
  const Tensor identity =
      expand(eye(k.dim(2), k.dim(2), 0, v.dtype()), with_size(v.dims(), 3, k.dim(2)));
  const Tensor weights = attention(q, k, identity, options);
  const Tensor mask = random_bernoulli(c.context().random_key(), full(weights.dims(), kept));
  return matmul(where(mask, weights / kept, 0), repeat(v, q.dim(1) / v.dim(1), 1));
}

Tensor scaled_dot_product(const Call& c) {
  const auto operand = [&](Key key) {
    const Tensor x = cast(c.tensor(key), c.dtype());
    require(x.rank() >= 2, "needs [..., tokens, features]");
    return x.rank() == 2 ? unsqueeze(x, 0) : x;
  };
  Tensor q = operand(0);
  const Tensor k = operand(1), v = operand(2);
  const std::optional<Dims> batch =
      ir::broadcast_shapes(sub_shape(q.dims(), 0, -3), sub_shape(k.dims(), 0, -3));
  require(batch.has_value(), "the batch axes do not broadcast");
  if (always_equal(q.dim(-3), 1)) q = expand(q, with_size(q.dims(), -3, k.dim(-3)));
  AttentionOptions options;
  if (c.has("scale")) {
    // One that is computed from a size goes on the queries.
    if (!c["scale"].known()) q = q * c.converted("scale");
    options.scale = c["scale"].known().value_or(1);
  }
  const Tensor mask = c[c.has("attn_bias") ? "attn_bias" : "attn_mask"].tensor;
  if (mask) options.bias = with_one_batch(bias_of(mask), *batch, true);
  // PyTorch's queries are the first of the keys, and ours the last.
  if (c.flag("is_causal") && always_equal(q.dim(-2), k.dim(-2))) {
    options.mask = Mask::causal;
  } else if (c.flag("is_causal")) {
    const Tensor causal = bias_of(tri(q.dim(-2), k.dim(-2), 0, DType::boolean));
    options.bias = mask ? options.bias + causal : causal;
  }
  const Tensor y = attended(c, with_one_batch(q, *batch, false), with_one_batch(k, *batch, false),
                            with_one_batch(v, *batch, false), options);
  const Dims dims = *batch + sub_shape(y.dims(), 1, 4);
  return reshape(y, c.result().sizes.size() == 2 ? Dims{y.dim(2), y.dim(3)} : dims);
}

/// What nn.TransformerEncoderLayer calls in eval mode. Its mask is true where a key is hidden.
Tensor encoder_layer(const Call& c) {
  const auto dense = [&](const Tensor& x, Key weight, Key bias) {
    return linear(x, c.converted(weight), c.converted(bias));
  };
  AttentionOptions options;
  if (c.has("mask")) {
    const Tensor hidden = c["mask"].as(DType::boolean);
    const bool is_padding = c.integer("mask_type", 0) == 1;
    options.bias = bias_of(logical_not(is_padding ? unsqueeze(unsqueeze(hidden, 1), 1) : hidden));
  }
  const auto attend = [&](const Tensor& x) {
    const Tensor all =
        unflatten(dense(x, "qkv_weight", "qkv_bias"), -1, {3, c.size("num_heads"), -1});
    const Tensors qkv = unstack(transpose(all, {2, 0, 3, 1, 4}));
    const Tensor y = attention(qkv[0], qkv[1], qkv[2], options);
    return dense(flatten(swap_axes(y, 1, 2), 2), "proj_weight", "proj_bias");
  };
  const auto feed_forward = [&](const Tensor& x) {
    const Tensor h = dense(x, "ffn_weight_1", "ffn_bias_1");
    return dense(c.flag("use_gelu") ? gelu(h) : relu(h), "ffn_weight_2", "ffn_bias_2");
  };
  const auto residual = [&](const Tensor& x, const auto& branch, Key gain, Key bias) {
    const auto norm = [&](const Tensor& y) {
      return layer_norm(y, c.operand(gain), c.operand(bias), c.real("eps"));
    };
    return c.flag("norm_first") ? x + branch(norm(x)) : norm(x + branch(x));
  };
  const Tensor x = residual(c.converted(0), attend, "norm_weight_1", "norm_bias_1");
  return residual(x, feed_forward, "norm_weight_2", "norm_bias_2");
}

}  // namespace

Operators attention_operators() {
  return {
      {"scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu "
       "_scaled_dot_product_flash_attention "
       "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
       scaled_dot_product},
      {"_transformer_encoder_layer_fwd", encoder_layer},
  };
}

}  // namespace warploom::torch
