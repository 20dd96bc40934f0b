#include "warploom/layers.h"

#include "warploom/ops/linalg.h"
#include "warploom/ops/norms.h"
#include "warploom/ops/shapes.h"

namespace warploom {
namespace {

template <typename Part>
Tensor residual(const Tensor& x, const LayerNorm& norm, bool norm_first, const Part& part) {
  return norm_first ? x + part(norm(x)) : norm(x + part(x));
}

}  // namespace

BatchNorm::BatchNorm(const Weights& w, double epsilon)
    : mean(w.tensor("running_mean")),
      variance(w.tensor("running_var")),
      gain(w.optional_tensor("weight")),
      bias(w.optional_tensor("bias")),
      epsilon(epsilon) {}

Tensor BatchNorm::operator()(const Tensor& x) const {
  return batch_norm(x, mean, variance, gain, bias, epsilon);
}

InstanceNorm::InstanceNorm(const Weights& w, double epsilon)
    : gain(w.optional_tensor("weight")), bias(w.optional_tensor("bias")), epsilon(epsilon) {}

Tensor InstanceNorm::operator()(const Tensor& x) const {
  return instance_norm(x, gain, bias, epsilon);
}

Bilinear::Bilinear(const Weights& w)
    : weight(w.tensor("weight")), bias(w.optional_tensor("bias")) {}

Tensor Bilinear::operator()(const Tensor& a, const Tensor& b) const {
  return bilinear(a, b, weight, bias);
}

MultiheadAttention::MultiheadAttention(const Weights& w, std::int64_t heads)
    : weight(w.tensor("in_proj_weight")),
      bias(w.optional_tensor("in_proj_bias")),
      out(w / "out_proj"),
      heads(heads) {}

Tensor MultiheadAttention::operator()(const Tensor& queries, const Tensor& keys,
                                      const Tensor& values, const AttentionOptions& options) const {
  const auto project = [&](const Tensor& x, int part) {
    const auto third = [&](const Tensor& all) { return all ? chunk(all, 3, 0)[part] : all; };
    return split_heads(linear(x, third(weight), third(bias)), heads);
  };
  return out(
      merge_heads(attention(project(queries, 0), project(keys, 1), project(values, 2), options)));
}

TransformerEncoderLayer::TransformerEncoderLayer(const Weights& w, std::int64_t heads,
                                                 const TransformerOptions& options)
    : self_attention(w / "self_attn", heads),
      mlp(w, options.activation, "linear1", "linear2"),
      norm1(w / "norm1", options.epsilon),
      norm2(w / "norm2", options.epsilon),
      norm_first(options.norm_first) {}

Tensor TransformerEncoderLayer::operator()(const Tensor& x, const AttentionOptions& options) const {
  const auto attend = [&](const Tensor& h) { return self_attention(h, h, h, options); };
  return residual(residual(x, norm1, norm_first, attend), norm2, norm_first, mlp);
}

TransformerDecoderLayer::TransformerDecoderLayer(const Weights& w, std::int64_t heads,
                                                 const TransformerOptions& options)
    : self_attention(w / "self_attn", heads),
      cross_attention(w / "multihead_attn", heads),
      mlp(w, options.activation, "linear1", "linear2"),
      norm1(w / "norm1", options.epsilon),
      norm2(w / "norm2", options.epsilon),
      norm3(w / "norm3", options.epsilon),
      norm_first(options.norm_first) {}

Tensor TransformerDecoderLayer::operator()(const Tensor& x, const Tensor& memory,
                                           const AttentionOptions& own,
                                           const AttentionOptions& cross) const {
  const auto attend = [&](const Tensor& h) { return self_attention(h, h, h, own); };
  const auto recall = [&](const Tensor& h) { return cross_attention(h, memory, memory, cross); };
  const Tensor y = residual(residual(x, norm1, norm_first, attend), norm2, norm_first, recall);
  return residual(y, norm3, norm_first, mlp);
}

}  // namespace warploom
