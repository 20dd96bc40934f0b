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

}  // namespace

Operators attention_operators() {
  return {
      {"scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu "
       "_scaled_dot_product_flash_attention "
       "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
       scaled_dot_product},
  };
}

}  // namespace warploom::torch
