// Attention and rotary embeddings: ONNX's own, and the earlier ones of ONNX Runtime.

#include <array>
#include <cmath>
#include <limits>

#include "import/onnx/operators.h"
#include "warploom/ops/attention.h"
#include "warploom/ops/shapes.h"

namespace warploom::onnx {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

/// [batch, tokens, heads * d] as [batch, heads, tokens, d].
Tensor by_head(const Tensor& x, std::int64_t heads) {
  require(x.rank() == 3 && heads > 0 && x.size(2) % heads == 0, "{} does not split into {} heads",
          to_string(x.dims()), heads);
  return swap_axes(reshape(x, {x.dim(0), x.dim(1), heads, x.size(2) / heads}), 1, 2);
}

Tensor by_token(const Tensor& x) {
  return reshape(swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Tensor per_row(const Tensor& x) { return reshape(x, {element_count(x.dims()), 1, 1, 1}); }

Tensor plus(const Tensor& a, const Tensor& b) { return a && b ? a + b : a ? a : b; }

/// Absent also if the input has no elements, as the cache before a prompt has.
Tensor past_of(const Call& call, std::size_t index) {
  return call.has(index) && !ir::is_empty(call[index]) ? call[index] : Tensor();
}

Tensor appended(const Tensor& past, const Tensor& x) { return past ? concat({past, x}, 2) : x; }

/// Which keys a query sees, and with what scores.
struct Setting {
  Tensor bias;
  Tensor key_lengths;   ///< [batch]. The queries are then the last of a row's keys.
  Dim first_query = 0;  ///< Its place among the keys, without those lengths.
  bool is_causal = false;
  std::int64_t most_before = -1, most_after = -1;  ///< How far a query sees, unless negative.
  Tensor sinks;
};

/// The whole setting, as a bias.
Tensor bias_of(const Setting& setting, const Dim& queries, const Dim& keys) {
  const Tensor key = arange(keys), query = unsqueeze(arange(queries), 1);
  const Tensor lengths = setting.key_lengths ? per_row(setting.key_lengths) : Tensor();
  const Tensor ahead = key - (lengths ? query + (lengths - queries) : query + setting.first_query);
  Tensor bias = setting.bias;
  const auto show_only = [&](const Tensor& seen) {
    bias = where(seen, bias ? Operand(bias) : Operand(0), hidden);
  };
  if (lengths) show_only(key < lengths);
  if (setting.is_causal) show_only(ahead <= 0);
  if (setting.most_before >= 0) show_only(ahead >= -setting.most_before);
  if (setting.most_after >= 0) show_only(ahead <= setting.most_after);
  return bias;
}

/// Only the output is there unless `needs_steps`, or the setting has no kernel.
AttentionSteps attend(const Call& call, const Tensor& q, const Tensor& k, const Tensor& v,
                      const Setting& setting, bool needs_steps) {
  const double softcap = call.number("softcap", 0), given_scale = call.number("scale", 0);
  // To ONNX Runtime's ops, a scale of zero is the default.
  const bool has_scale = given_scale != 0 || (call.has("scale") && call.node.op == "Attention");
  const std::optional<double> scale = has_scale ? std::optional(given_scale) : std::nullopt;
  require(q.rank() == 4 && k.rank() == 4, "the queries and keys differ in rank");
  if (needs_steps || softcap > 0 || setting.sinks) {
    return explicit_attention(
        q, k, v, {scale, softcap, bias_of(setting, q.dim(2), k.dim(2)), setting.sinks});
  }
  const bool are_last =
      setting.key_lengths || ir::always_equal(setting.first_query + q.dim(2), k.dim(2));
  const bool has_window = setting.most_before >= 0;
  if (setting.is_causal ? !are_last : has_window || setting.most_after >= 0) {
    return {.output =
                attention(q, k, v, {.scale = scale, .bias = bias_of(setting, q.dim(2), k.dim(2))})};
  }
  const Mask mask = has_window          ? Mask::sliding_window
                    : setting.is_causal ? Mask::causal
                                        : Mask::none;
  return {
      .output = attention(
          q, k, v, {mask, setting.most_before + 1, scale, setting.key_lengths, {}, setting.bias})};
}

std::int64_t reach(const Call& call, std::string_view name) {
  const std::int64_t places = call.integer(name, -1);
  require(places >= -1, "{} is {}", name, places);
  return std::min(places, max_size);
}

Values standard_attention(const Call& call) {
  const bool is_flat = call[0].rank() == 3;
  const auto operand = [&](std::size_t index, std::string_view heads) {
    return is_flat ? by_head(call[index], call.integer(heads)) : call[index];
  };
  const Tensor q = operand(0, "q_num_heads"), past = past_of(call, 4);
  const Tensor k = appended(past, operand(1, "kv_num_heads"));
  const Tensor v = appended(past_of(call, 5), operand(2, "kv_num_heads"));
  Setting setting{.key_lengths = call.optional(6),
                  .first_query = past ? past.dim(2) : Dim(0),
                  .is_causal = call.flag("is_causal"),
                  .most_before = reach(call, "left_window_size"),
                  .most_after = reach(call, "right_window_size")};
  if (const Tensor mask = call.optional(3)) {
    const Tensor bias = mask.dtype() == DType::boolean ? where(mask, 0, hidden) : widened(mask);
    setting.bias = pad(bias, -1, 0, k.dim(2) - bias.dim(-1), hidden);
  }
  const AttentionSteps steps = attend(call, q, k, v, setting, call.wants_output(3));
  Values results{is_flat ? by_token(steps.output) : steps.output, k, v};
  if (!call.wants_output(3)) return results;
  const std::array shown{steps.scores, steps.capped, steps.biased, steps.weights};
  const std::int64_t mode = call.integer("qk_matmul_output_mode", 0);
  require(mode >= 0 && mode < std::ssize(shown), "qk_matmul_output_mode is {}", mode);
  results.emplace_back(cast(shown.at(mode), q.dtype()));
  return results;
}

// ---- Rotary embeddings ----

/// x is [batch, heads, tokens, d]. The tables are looked up at `positions` [batch, tokens], and
/// without those are [batch, tokens, pairs].
Tensor rotated(const Tensor& x, const Tensor& cos, const Tensor& sin, const Tensor& positions,
               bool is_interleaved) {
  const auto rows = [&](const Tensor& t) {
    return unsqueeze(positions ? gather(t, positions) : t, -3);
  };
  return rope(x, rows(cos), rows(sin),
              is_interleaved ? RopePairs::adjacent : RopePairs::half_split);
}

Tensor rotary(const Call& call, const Tensor& cos, const Tensor& sin, const Tensor& positions) {
  const Tensor& x = call[0];
  const std::int64_t heads = call.integer("num_heads", 0),
                     features = call.integer("rotary_embedding_dim", 0);
  const std::int64_t pairs = features > 0 ? features / 2 : cos.size(-1);
  const Tensor split =
      x.rank() == 4 ? x : by_head(x, heads > 0 ? heads : x.size(-1) / (2 * cos.size(-1)));
  const Tensor y = rotated(split, slice(cos, -1, 0, pairs), slice(sin, -1, 0, pairs), positions,
                           call.flag("interleaved"));
  return x.rank() == 4 ? y : by_token(y);
}

/// A single position is that of the first token.
Tensor contrib_rotary(const Call& call) {
  if (call.number("scale", 1) != 1 || call.flag("is_packed_batching"))
    refuse("scale or is_packed_batching");
  const Tensor positions = call[1].rank() < 2 ? call[1] + arange(call[0].dim(-2)) : call[1];
  return rotary(call, call[2], call[3], positions);
}

// ---- ONNX Runtime's attention ----

/// A mask is each row's length, its end and then its start, or 1 for each key that is seen.
Tensor padding_bias(const Call& call, const Tensor& mask, const Dim& batch, const Dim& keys) {
  if (!mask) return mask;
  const Tensor key = arange(keys);
  Tensor seen;
  if (mask.rank() == 2 || mask.rank() == 3) {
    seen = unsqueeze(mask.rank() == 2 ? unsqueeze(mask, 1) : mask, 1) > 0;
  } else if (mask.rank() == 1 && mask.dim(0) == batch) {
    seen = key < per_row(mask);
  } else if (mask.rank() == 1 && mask.dim(0) == 2 * batch) {
    seen = logical_and(key < per_row(slice(mask, 0, 0, batch)),
                       key >= per_row(slice(mask, 0, batch, 2 * batch)));
  } else {
    refuse("a mask of shape {}", to_string(mask.dims()));
  }
  return where(seen, 0, call.number("mask_filter_value", -10000));
}

/// The output, and the keys and values so far.
Values attend_with_past(const Call& call, const std::array<Tensor, 3>& qkv, const Tensor& past_keys,
                        const Tensor& past_values, const Tensor& mask) {
  const Tensor k = appended(past_keys, qkv[1]), v = appended(past_values, qkv[2]);
  const Setting setting{
      .bias = plus(padding_bias(call, mask, k.dim(0), k.dim(2)), call.optional(5)),
      .first_query = past_keys ? past_keys.dim(2) : Dim(0),
      .is_causal = call.flag("unidirectional")};
  return {by_token(attend(call, qkv[0], k, v, setting, false).output), k, v};
}

Values multi_head_attention(const Call& call) {
  if (call.has(8) || call.has(9)) refuse("a cache that past and present share");
  const std::int64_t heads = call.integer("num_heads");
  std::array<Tensor, 3> qkv;
  std::int64_t bias_used = 0;
  for (int i = 0; i < 3; ++i) {
    // A packed operand is [batch, tokens, heads, parts, d], and stands for the later ones too.
    const int source = call[0].rank() == 5 ? 0 : i > 0 && call[1].rank() == 5 ? 1 : i;
    Tensor x = call[source];
    if (x.rank() == 5) {
      x = reshape(slice(x, 3, i - source, i - source + 1),
                  {x.dim(0), x.dim(1), x.dim(2) * x.dim(4)});
    }
    if (call.has(3) && x.rank() == 3) {
      x = x + slice(call[3], 0, bias_used, bias_used + x.size(2));
      bias_used += x.size(2);
    }
    qkv.at(i) = x.rank() == 3 ? by_head(x, heads) : x;
  }
  return attend_with_past(call, qkv, past_of(call, 6), past_of(call, 7), call.optional(4));
}

/// It includes the projections, and its cache is [2, batch, heads, tokens, d].
Values projecting_attention(const Call& call) {
  if (call.flag("do_rotary") || call.flag("past_present_share_buffer")) {
    refuse("do_rotary or past_present_share_buffer");
  }
  const Tensor all = linear(call[0], swap_axes(call[1], 0, 1), call.optional(2));
  const Integers widths = call.has("qkv_hidden_sizes") ? call.sizes("qkv_hidden_sizes", 3, 1)
                                                       : Integers(3, all.size(-1) / 3);
  std::array<Tensor, 3> qkv;
  for (std::int64_t i = 0, begin = 0; i < 3; begin += widths[i++]) {
    qkv.at(i) = by_head(slice(all, -1, begin, begin + widths[i]), call.integer("num_heads"));
  }
  const auto half = [past = past_of(call, 4)](int i) {
    return past ? reshape(slice(past, 0, i, i + 1), sub_shape(past.dims(), 1, past.rank())) : past;
  };
  Values results = attend_with_past(call, qkv, half(0), half(1), call.optional(3));
  if (call.wants_output(1)) results[1] = stacked({results[1], results[2]}, 0);
  return results;
}

std::array<Tensor, 3> grouped_operands(const Call& call) {
  const std::int64_t heads = call.sizes("num_heads", 1, 1)[0],
                     kv_heads = call.sizes("kv_num_heads", 1, 1)[0];
  if (call.has(1))
    return {by_head(call[0], heads), by_head(call[1], kv_heads), by_head(call[2], kv_heads)};
  const Tensor all = by_head(call[0], heads + 2 * kv_heads);
  return {slice(all, 1, 0, heads), slice(all, 1, heads, heads + kv_heads),
          slice(all, 1, heads + kv_heads, heads + 2 * kv_heads)};
}

/// Input 5 is the place of each row's last token. The caches are padded on the right, to the total
/// length or further, and so may be the rows of a prompt.
Values group_query_attention(const Call& call) {
  for (std::size_t i = 12; i < call.inputs.size(); ++i) {
    if (call.has(i)) refuse("input {}, '{}',", i, call.node.inputs[i]);
  }
  auto [q, k, v] = grouped_operands(call);
  const Dim tokens = q.dim(2), total = call.known_dim(6);
  const Tensor starts = maximum(reshape(call[5], {q.dim(0)}) + 1 - tokens, 0);
  if (call.flag("do_rotary")) {
    const Tensor positions = call.has(9) ? call[9] : unsqueeze(starts, 1) + arange(tokens);
    for (Tensor* x : {&q, &k})
      *x = rotated(*x, call[7], call[8], positions, call.flag("rotary_interleaved"));
  }
  k = extend_cache(past_of(call, 3), k, starts, total);
  v = extend_cache(past_of(call, 4), v, starts, total);

  const std::int64_t window = reach(call, "local_window_size");
  require(window != 0, "local_window_size is 0");
  Setting setting{.key_lengths = starts + tokens,
                  .is_causal = true,
                  .most_before = window > 0 ? window - 1 : -1};
  if (call.has(10)) setting.bias = pad(call[10], -1, 0, k.dim(2) - call[10].dim(-1));
  const bool is_smooth = call.integer("smooth_softmax", 0) == 1;
  setting.sinks = call.has(11) ? call[11] : is_smooth ? full({q.dim(1)}, 0) : Tensor();
  return {by_token(attend(call, q, k, v, setting, false).output), k, v};
}

/// Where queries share a state, each gets a copy of it.
Values linear_attention_node(const Call& call) {
  const std::string_view rule =
      call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const Tensor q = swap_axes(by_head(call[0], call.integer("q_num_heads")), 1, 2);
  const Tensor k = swap_axes(by_head(call[1], call.integer("kv_num_heads")), 1, 2);
  const std::int64_t states = std::max(call.integer("v_num_heads", 0), k.size(2));
  require(q.size(2) % k.size(2) == 0, "{} heads cannot share {} kv heads", q.size(2), k.size(2));
  const std::int64_t copies = q.size(2) / k.size(2);
  const Dims by_state{q.dim(0), q.dim(1), states};
  const auto factor = [&](std::size_t index, bool is_given) {
    if (is_given && call[index].size(-1) > states) refuse("a decay for each feature");
    return repeat(is_given ? expand(call[index], by_state) : full(by_state, 0), copies, 2);
  };
  const Tensor keys = repeat(k, copies, 2),
               values = repeat(swap_axes(by_head(call[2], states), 1, 2), copies, 2);
  const Tensor decay = factor(4, rule.starts_with("gated"));
  const Tensor start = call.has(3) ? repeat(widened(call[3]), copies, 1) : Tensor();
  const auto [y, state] = rule.ends_with("delta")
                              ? gated_delta_rule(q, keys, values, decay, factor(5, true), {start})
                              : linear_attention(q, keys, values, decay, start);
  const double scale = call.number("scale", 0);
  return {cast(flatten(y, 2) * (scale != 0 ? scale : 1 / std::sqrt(q.size(3))), q.dtype()),
          cast(slice(state, 1, 0, states * copies, copies), call[call.has(3) ? 3 : 0].dtype())};
}

Tensor tensor_scatter(const Call& call) {
  return written_at(call[0], call[1], call.has(2) ? call[2] : full({call[0].dim(0)}, 0, DType::i64),
                    call.axis(call[0].rank(), -2),
                    call.choice("mode", {"linear", "circular"}) == "circular");
}

}  // namespace

Operators attention_operators() {
  using C = const Call&;
  constexpr std::string_view linear =
      "q_num_heads kv_num_heads v_num_heads scale update_rule chunk_size";
  return {
      // The softmax is in f32 at least, whatever "softmax_precision" says.
      {"Attention", standard_attention,
       "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision "
       "left_window_size right_window_size"},
      {"RotaryEmbedding", [](C c) { return rotary(c, c[1], c[2], c.optional(3)); },
       "interleaved num_heads rotary_embedding_dim"},
      {"LinearAttention", linear_attention_node, linear},
      {"TensorScatter", tensor_scatter, "axis mode"},

      {"com.microsoft.RotaryEmbedding", contrib_rotary,
       "interleaved num_heads rotary_embedding_dim scale is_packed_batching"},
      {"com.microsoft.LinearAttention", linear_attention_node, linear},
      {"com.microsoft.Attention", projecting_attention,
       "num_heads unidirectional qkv_hidden_sizes mask_filter_value scale do_rotary "
       "past_present_share_buffer rotary_embedding_dim"},
      {"com.microsoft.MultiHeadAttention", multi_head_attention,
       "num_heads unidirectional mask_filter_value scale"},
      {"com.microsoft.GroupQueryAttention", group_query_attention,
       "num_heads kv_num_heads scale softcap local_window_size do_rotary rotary_interleaved "
       "smooth_softmax"},
  };
}

}  // namespace warploom::onnx
