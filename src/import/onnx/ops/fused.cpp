// The other parts of transformers that exporters and ONNX Runtime's optimiser fuse into one node.

#include "import/onnx/operators.h"
#include "warploom/ops/activations.h"
#include "warploom/ops/indexed_matmul.h"

namespace warploom::onnx {
namespace {

Tensor with_bias(const Call& call, const Tensor& x, std::size_t index) {
  return call.has(index) ? x + call[index] : x;
}

double contrib_epsilon(const Call& call) { return call.number("epsilon", 1e-12); }

/// The norm of the sum of two inputs, and as output 3 that sum.
template <bool Centred>
Values skip_norm(const Call& call) {
  if (call.wants_output(1) || call.wants_output(2)) refuse("an output for the statistics");
  const Tensor total = with_bias(call, call[0] + call[1], Centred ? 4 : 3);
  return {Centred ? layer_norm(total, call[2], call.optional(3), contrib_epsilon(call))
                  : rms_norm(total, call[2], contrib_epsilon(call)),
          {},
          {},
          total};
}

/// BERT's embeddings, the length of each row, and the embeddings before their norm.
Values embed_and_norm(const Call& call) {
  const Tensor& ids = call[0];
  Tensor total = gather(call[2], ids) + gather(call[3], call.has(8) ? call[8] : arange(ids.dim(1)));
  if (call.has(4)) total = total + gather(call[4], call[1]);
  const Tensor lengths = call.has(7) ? sum(equal(call[7], 1), {1}) : full({ids.dim(0)}, 0);
  return {layer_norm(total, call[5], call[6], contrib_epsilon(call)), cast(lengths, DType::i32),
          total};
}

Tensor fused_matmul(const Call& call) {
  if (call.flag("transBatchA") || call.flag("transBatchB")) refuse("a transposed batch");
  const auto operand = [&](std::size_t index, std::string_view name) {
    return call.flag(name) && call[index].rank() > 1 ? swap_axes(call[index], -1, -2) : call[index];
  };
  const Values product = translate_as("MatMul", call, {operand(0, "transA"), operand(1, "transB")});
  return product[0].tensor * call.number("alpha", 1);
}

/// Each row [rows, k] by those of the matrices [groups, k, n] that it chooses.
Tensor grouped_matmul(const Call& call) {
  const Tensor &x = call[0], &choices = call[2];
  require(x.rank() == 2 && call[1].rank() == 3 && choices.rank() == 2, "needs ranks 2, 3 and 2");
  const Tensor weights = call.flag("transB") ? swap_axes(call[1], 1, 2) : call[1];
  const Tensor y = reshape(gather_matmul(unsqueeze(unsqueeze(x, 1), 1), weights, {}, choices),
                           choices.dims() + Dims{weights.dim(2)});
  return call.has(3) ? y + gather(call[3], choices) : y;
}

/// A depthwise convolution over the state and the input, whose last places are the next state.
Values causal_conv(const Call& call) {
  if (call.integer("ndim", 1) != 1) refuse("ndim={}", call.integer("ndim"));
  const Tensor &x = call[0], &weight = call[1];
  const std::int64_t dilation = call.sizes("dilation", 1, 1)[0],
                     kept = (weight.size(2) - 1) * dilation;
  const Tensor all = call.has(3) && kept > 0 ? concat({call[3], x}, 2) : pad(x, 2, kept, 0);
  const Tensor y = ir::is_empty(x) ? x
                                   : conv(all, weight, call.optional(2),
                                          {.dilation = {dilation}, .groups = x.size(1)});
  const bool is_plain = call.choice("activation", {"none", "silu", "swish"}) == "none";
  return {is_plain ? y : silu(y), slice(all, 2, x.dim(2), x.dim(2) + kept)};
}

}  // namespace

Operators fused_operators() {
  using C = const Call&;
  return {
      {"GroupedMatMul", grouped_matmul, "transB"},
      {"CausalConvWithState", causal_conv, "activation dilation"},

      // ONNX Runtime puts this one in the standard domain.
      {"SimplifiedLayerNormalization",
       [](C c) { return translate_as("RMSNormalization", c, c.inputs, c.node.attributes); },
       "axis epsilon stash_type"},
      {"com.microsoft.SkipLayerNormalization", skip_norm<true>, "epsilon"},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_norm<false>, "epsilon"},
      {"com.microsoft.EmbedLayerNormalization", embed_and_norm, "epsilon mask_index_type"},
      {"com.microsoft.CausalConvWithState", causal_conv, "activation dilation ndim"},
      {"com.microsoft.Gelu", [](C c) { return gelu(c[0]); }},
      {"com.microsoft.BiasGelu", [](C c) { return gelu(c[0] + c[1]); }},
      {"com.microsoft.FastGelu", [](C c) { return gelu_tanh(with_bias(c, c[0], 1)); }},
      {"com.microsoft.QuickGelu", [](C c) { return quick_gelu(c[0], c.number("alpha", 1.702)); },
       "alpha"},
      {"com.microsoft.FusedMatMul", fused_matmul, "alpha transA transB transBatchA transBatchB"},
  };
}

}  // namespace warploom::onnx
