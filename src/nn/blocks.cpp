#include <array>

#include "base/fail.h"
#include "ir/guards.h"
#include "warploom/nn.h"

namespace warploom {
namespace {

Tensor bias_of(const Weights& w, std::int64_t size, bool is_needed) {
  return is_needed || w.contains("bias") ? w.tensor("bias", {size}) : Tensor();
}

Tensor filter_of(const Weights& w, std::int64_t first, std::int64_t second, Shape kernel) {
  kernel.insert(kernel.begin(), {first, second});
  return w.tensor("weight", kernel);
}

std::int64_t per_group(std::int64_t channels, const ConvOptions& options) {
  if (options.groups < 1 || channels % options.groups != 0) {
    reject("{} channels cannot be cut into {} groups", channels, options.groups);
  }
  return channels / options.groups;
}

}  // namespace

Linear::Linear(const Weights& w, std::int64_t in, std::int64_t out, bool needs_bias)
    : weight(w.tensor("weight", {out, in})), bias(bias_of(w, out, needs_bias)) {}

Conv::Conv(const Weights& w, std::int64_t in, std::int64_t out, const Shape& kernel,
           ConvOptions options, bool needs_bias)
    : weight(filter_of(w, out, per_group(in, options), kernel)),
      bias(bias_of(w, out, needs_bias)),
      options(std::move(options)) {}

ConvTranspose::ConvTranspose(const Weights& w, std::int64_t in, std::int64_t out,
                             const Shape& kernel, ConvOptions options, bool needs_bias)
    : weight(filter_of(w, in, per_group(out, options), kernel)),
      bias(bias_of(w, out, needs_bias)),
      options(std::move(options)) {}

Activation activation_named(std::string_view name) {
  static constexpr auto activations = std::to_array<std::pair<std::string_view, Activation>>({
      {"gelu", gelu},
      {"gelu_accurate", gelu_tanh},
      {"gelu_fast", gelu_tanh},
      {"gelu_new", gelu_tanh},
      {"gelu_python", gelu},
      {"gelu_pytorch_tanh", gelu_tanh},
      {"leaky_relu", [](const Tensor& x) { return maximum(x, x * 0.01); }},
      {"linear", [](const Tensor& x) { return x; }},
      {"quick_gelu", [](const Tensor& x) { return x * sigmoid(x * 1.702); }},
      {"relu", relu},
      {"relu2", [](const Tensor& x) { return relu(x) * relu(x); }},
      {"relu6", [](const Tensor& x) { return minimum(relu(x), 6); }},
      {"sigmoid", sigmoid},
      {"silu", silu},
      {"swish", silu},
      {"tanh", tanh},
  });
  std::string known;
  for (const auto& [candidate, activation] : activations) {
    if (candidate == name) return activation;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", candidate);
  }
  fail(ErrorKind::unsupported, "the activation '{}' is not one of: {}", name, known);
}

Tensor split_heads(const Tensor& x, std::int64_t heads) {
  if (x.rank() != 3 || heads < 1 || !ir::can_equal(x.dim(2) % heads, 0)) {
    reject("split_heads: needs [batch, tokens, a multiple of {} heads], not {}", heads,
           to_string(x.dims()));
  }
  return swap_axes(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 2);
}

Tensor merge_heads(const Tensor& x) {
  if (x.rank() != 4) {
    reject("merge_heads: needs [batch, heads, tokens, features], not {}", to_string(x.dims()));
  }
  return reshape(swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

KvCache::KvCache(Flow& flow, const std::string& name, const TensorSpec& type, Tensor starts,
                 Tensor slots)
    : flow_(&flow),
      contents_{flow.state(name + ".key", type.dtype, type.shape),
                flow.state(name + ".value", type.dtype, type.shape)},
      starts_(std::move(starts)),
      slots_(std::move(slots)) {}

KeysValues KvCache::append(const Tensor& keys, const Tensor& values) {
  if (flow_ == nullptr) return {keys, values};
  contents_ = {cache_write(contents_.keys, keys, starts_, slots_),
               cache_write(contents_.values, values, starts_, slots_)};
  flow_->update(contents_.keys).update(contents_.values);
  return contents_;
}

MultiHeadAttention::MultiHeadAttention(const Weights& w, std::int64_t heads, std::int64_t width,
                                       const Options& options)
    : heads(heads),
      q(w / "q_proj", width, options.inner != 0 ? options.inner : width),
      k(w / "k_proj", width, q.weight.size(0), options.needs_key_bias),
      v(w / "v_proj", width, q.weight.size(0)),
      out(w / options.out_name, q.weight.size(0), width) {}

}  // namespace warploom
