#include "models/decoder/network.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "ir/guards.h"
#include "models/common/loading.h"
#include "models/common/states.h"
#include "models/decoder/recurrent.h"
#include "models/decoder/rope.h"

namespace warploom {
namespace {

/// The model's RMS norm; or, where its family has none, nothing.
struct Norm {
  Norm(const Weights& w, const DecoderConfig& c, std::int64_t width, bool present = true)
      : epsilon(c.epsilon) {
    if (present) gain = w.tensor("weight", {width});
    if (present && c.gain_offset != 0) gain = gain + c.gain_offset;
  }
  Tensor operator()(const Tensor& x) const { return gain ? rms_norm(x, gain, epsilon) : x; }

  Tensor gain;
  double epsilon;
};

/// Adds new keys and values to a layer's cache, if it has one, and gives all that attention reads.
/// It sets the options that say where those are.
using Remember = std::function<KeysValues(const KeysValues&, AttentionOptions&)>;

/// The first half of a layer. Prefill, decode and a pass without a cache are this one function.
struct AttentionBlock {
  AttentionBlock(const Weights& w, const DecoderConfig& c)
      : heads(c.heads),
        kv_heads(c.kv_heads),
        head_width(c.head_width),
        before(w / "input_layernorm", c, c.width),
        after(w / "post_attention_layernorm", c, c.width, c.output_norms),
        q_norm(w / "self_attn.q_norm", c, head_width, c.head_norms),
        k_norm(w / "self_attn.k_norm", c, head_width, c.head_norms),
        q(w / "self_attn.q_proj", c.width, heads * head_width * (c.gated_attention ? 2 : 1),
          c.qkv_bias),
        k(w / "self_attn.k_proj", c.width, kv_heads * head_width, c.qkv_bias),
        v(w / "self_attn.v_proj", c.width, kv_heads * head_width, c.qkv_bias),
        out(w / "self_attn.o_proj", heads * head_width, c.width, c.output_bias) {}

  Tensor operator()(const Tensor& x, const Rotary& rotate, const Remember& remember,
                    AttentionOptions options) const {
    const Tensor h = before(x);
    const Tensor projected = split_heads(q(h), heads);
    const Tensor queries = rotate(q_norm(slice(projected, -1, 0, head_width)));
    const auto [keys, values] = remember(
        {rotate(k_norm(split_heads(k(h), kv_heads))), split_heads(v(h), kv_heads)}, options);
    Tensor mixed = merge_heads(attention(queries, keys, values, options));
    if (projected.size(-1) > head_width) {
      mixed = mixed * sigmoid(merge_heads(slice(projected, -1, head_width, 2 * head_width)));
    }
    return x + after(out(mixed));
  }

  std::int64_t heads, kv_heads, head_width;
  Norm before, after, q_norm, k_norm;
  Linear q, k, v, out;
};

struct MlpBlock {
  // Without output norms, "post_attention" names the norm that comes before the MLP.
  MlpBlock(const Weights& w, const DecoderConfig& c)
      : before(w / (c.output_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm"), c,
               c.width),
        after(w / "post_feedforward_layernorm", c, c.width, c.output_norms),
        mlp(w / "mlp", c.width, c.mlp_width, activation_named(c.activation), c.mlp_bias) {}

  Tensor operator()(const Tensor& x) const { return x + after(mlp(before(x))); }

  Norm before, after;
  GatedMlp mlp;
};

/// What a graph is built for.
struct Pass {
  Dim batch, tokens;
  DecoderInputs inputs;
  std::optional<DecoderCaches> caches;

  /// A step of the token loop, which has all the inputs and the caches. The last MLP is then left
  /// out.
  const generate::Batch* step = nullptr;
};

void declare_inputs(Flow& flow, const Pass& pass) {
  if (pass.step != nullptr) {
    flow.from(pass.step->ids());
    return;
  }
  const Dim& keys = pass.caches ? pass.caches->capacity : pass.tokens;
  if (!ir::can_fit(1, pass.batch) || !ir::can_fit(1, pass.tokens) ||
      !ir::can_fit(pass.tokens, keys)) {
    reject("needs at least 1 row of 1 to {} tokens, not {} of {}", keys, pass.batch, pass.tokens);
  }
  flow.from(flow.input("input_ids", DType::i32, {pass.batch, pass.tokens}));
  if (pass.caches) {
    for (const char* name : {"positions", "cache_lengths", "slots"}) {
      flow.input(name, DType::i32, {pass.batch});
    }
  }
  if (pass.inputs.attention_mask) flow.input("attention_mask", DType::boolean, {pass.batch, keys});
  if (pass.inputs.token_counts) flow.input("token_counts", DType::i32, {pass.batch});
  if (pass.inputs.logit_indices != 0) {
    flow.input("logit_indices", DType::i32, {pass.batch, pass.inputs.logit_indices});
  }
}

void add_rope_tables(Flow& flow, const DecoderConfig& c, const Pass& pass) {
  Tensor positions =
      pass.step != nullptr ? pass.step->positions() : unsqueeze(arange(pass.tokens), 0);
  if (pass.caches) positions = positions + unsqueeze(flow.get("positions"), 1);
  for (const auto& [slot, rope] : c.ropes) {
    const std::string suffix = slot.empty() ? "" : "_" + slot;
    const auto given = [&](const std::string& name) {
      return flow.input(name + suffix, DType::f32,
                        {pass.inputs.rope_rows, std::ssize(rope.frequencies)});
    };
    const Rotary tables = pass.inputs.rope_rows == 0
                              ? decoder::tables_at(rope, positions)
                              : Rotary::rows(positions, given("rope_cos"), given("rope_sin"));
    flow.then(RopeTables{tables.cos, tables.sin, slot});
  }
}

Remember cache_of(Flow& flow, const Pass& pass, const std::string& name) {
  return [&flow, &pass, name](const KeysValues& fresh, AttentionOptions& options) {
    if (pass.step != nullptr) return pass.step->append(flow, name, fresh, options);
    if (!pass.caches) return fresh;
    const auto& [dtype, slots, capacity] = *pass.caches;
    const Tensor lengths = flow.get("cache_lengths");
    options.key_lengths = lengths + pass.tokens;
    options.slots = flow.get("slots");
    const TensorSpec type{dtype, {slots, fresh.keys.dim(1), capacity, fresh.keys.dim(3)}};
    return KvCache(flow, name, type, lengths, options.slots).append(fresh.keys, fresh.values);
  };
}

decoder::RecurrentRows recurrent_rows(const Flow& flow, const Pass& pass) {
  if (pass.step != nullptr) return {pass.step->states()};
  decoder::RecurrentRows rows{{.counts = flow.find("token_counts")}, flow.find("attention_mask")};
  if (!pass.caches) return rows;
  const Tensor lengths = flow.get("cache_lengths");
  rows.slot_count = pass.caches->slots;
  rows.slots = flow.get("slots");
  rows.resume = lengths > 0;
  if (rows.mask) rows.mask = take_along(rows.mask, unsqueeze(lengths, 1) + arange(pass.tokens), 1);
  return rows;
}

std::string depth_name(std::int64_t depth) { return fmt::format("hidden_states.{}", depth); }

/// From embedded tokens through the first `depth` layers, naming the stream after each.
void run_layers(Flow& flow, const DecoderConfig& c, const Pass& pass, std::int64_t depth) {
  AttentionOptions options{.scale = c.attention_scale, .key_mask = flow.find("attention_mask")};
  const decoder::RecurrentRows rows = recurrent_rows(flow, pass);
  flow.set(depth_name(0), flow.value()).repeat("layers", depth, [&](Flow& f, std::int64_t index) {
    const DecoderConfig::Layer& layer = c.layers[index];
    options.mask = layer.window > 0 ? Mask::sliding_window : Mask::causal;
    options.window = layer.window;
    const std::string cache = fmt::format("cache.{}", index);
    if (layer.is_recurrent) {
      const Tensor x = f.value(), h = Norm(f.weights() / c.names.layer_norm, c, c.width)(x);
      f.from(x + decoder::mix_recurrently(f, c, cache, rows, h));
    } else {
      f.from(AttentionBlock(f.weights(), c)(f.value(), Rotary::in(f, layer.rope_slot, c.rope_pairs),
                                            cache_of(f, pass, cache), options));
    }
    // After the last attention, no token needs any other.
    if (pass.step != nullptr && index + 1 == depth) return;
    if (const Tensor wanted = f.find("logit_indices"); wanted && index + 1 == depth) {
      f.from(take_along(f.value(), unsqueeze(wanted, -1), 1));
    }
    if (c.mlp_width > 0) f.then(MlpBlock(f.weights(), c));
    f.set(depth_name(index + 1), f.value());
  });
}

Flow trunk(const DecoderConfig& c, const decoder::Scopes& scopes, const Pass& pass,
           std::int64_t depth) {
  Flow flow(scopes.body);
  flow.stage("inputs", [&](Flow& f) { declare_inputs(f, pass); })
      .stage("rope", [&](Flow& f) { add_rope_tables(f, c, pass); })
      .then(Embedding(scopes.embedding, c.vocabulary, c.width))
      .then([&](const Tensor& x) { return c.embedding_scale == 1 ? x : x * c.embedding_scale; })
      .stage("layers", [&](Flow& f) { run_layers(f, c, pass, depth); });
  return flow;
}

Tensor logits_of(const DecoderConfig& c, const decoder::Scopes& scopes, const Tensor& stream) {
  const Tensor x = Linear(scopes.head, c.width, c.vocabulary,
                          false)(Norm(scopes.body / c.names.last_norm, c, c.width)(stream));
  return c.logit_cap == 0 ? x : tanh(x / c.logit_cap) * c.logit_cap;
}

Graph predict(const DecoderConfig& c, const decoder::Scopes& scopes, const Pass& pass) {
  return trunk(c, scopes, pass, std::ssize(c.layers))
      .then([&](const Tensor& x) { return logits_of(c, scopes, x); })
      .output("logits")
      .graph();
}

}  // namespace

DecoderNetwork::DecoderNetwork(DecoderConfig config, const Weights& weights)
    : config_(std::move(config)), scopes_(decoder::find_scopes(config_, weights)) {
  // GGUF files hold Llama 3's scaling as a divisor for each frequency.
  if (constexpr std::string_view name = "rope_freqs.weight";
      scopes_.body.contains(name) && !config_.has_recurrent_layers()) {
    scopes_.body.tensor(name, {config_.head_width / 2});
    const Array divisors = scopes_.body.array(name).to(DType::f32);
    std::vector<float>& frequencies = config_.ropes.at("").frequencies;
    std::ranges::transform(frequencies, divisors.values<float>(), frequencies.begin(),
                           std::divides());
  }
  logits(1, 1);  // It takes every weight, so one that is wrong is found now.
}

std::map<std::string, Shape> DecoderNetwork::weight_shapes(const DecoderConfig& config) {
  return declared_weights([&](const Weights& w) {
    const Weights body = w / config.names.body, embedding = body / config.names.embedding;
    predict(config, {body, embedding, config.tied_embeddings ? embedding : w / "lm_head"}, {1, 1});
  });
}

DType DecoderNetwork::half_type() const {
  return decoder::matrix_type(scopes_.body) == DType::f16 ? DType::f16 : DType::bf16;
}

Graph DecoderNetwork::logits(const Dim& batch, const Dim& tokens,
                             const DecoderInputs& inputs) const {
  return predict(config_, scopes_, {batch, tokens, inputs});
}

Graph DecoderNetwork::hidden_states(const Dim& batch, const Dim& tokens,
                                    const std::vector<std::int64_t>& depths,
                                    const DecoderInputs& inputs) const {
  const std::int64_t layers = std::ssize(config_.layers);
  if (depths.empty() || std::ranges::min(depths) < 0 || std::ranges::max(depths) > layers) {
    reject("hidden_states: needs one or more depths from 0 to {}", layers);
  }
  if (inputs.logit_indices != 0) reject("hidden_states: there are no logits to have indices");
  Flow flow = trunk(config_, scopes_, {batch, tokens, inputs}, std::ranges::max(depths));
  for (const std::int64_t depth : depths) {
    flow.output(depth_name(depth), flow.get(depth_name(depth)));
  }
  return flow.graph();
}

Graph DecoderNetwork::prefill(const Dim& batch, const Dim& tokens, const DecoderCaches& caches,
                              const DecoderInputs& inputs) const {
  return predict(config_, scopes_, {batch, tokens, inputs, caches});
}

Graph DecoderNetwork::step(const Dim& batch, const DecoderCaches& caches,
                           const DecoderInputs& inputs) const {
  return prefill(batch, 1, caches, inputs);
}

generate::Network DecoderNetwork::for_token_loop(const Device& device, Precision precision,
                                                 std::int64_t context, bool quantises_cache) const {
  generate::Network network{
      .layout = {.context = context, .has_states = config_.has_recurrent_layers()},
      .options = CompileOptions::profile("decode", precision),
      .width = config_.width,
      .vocabulary = config_.vocabulary};
  network.options.half_type = half_type();
  network.cache_type = quantises_cache ? DType::i8
                                       : choose_cache_type(device, network.options,
                                                           decoder::matrix_type(scopes_.body));
  for (const DecoderConfig::Layer& layer : config_.layers) {
    std::vector<std::int64_t>& windows = network.layout.windows;
    if (!layer.is_recurrent && std::ranges::count(windows, layer.window) == 0)
      windows.push_back(layer.window);
  }
  network.body = [c = config_, scopes = scopes_](const generate::Batch& step) {
    return trunk(c, scopes, {.step = &step}, std::ssize(c.layers));
  };
  network.head = [c = config_, scopes = scopes_](const Tensor& x) {
    const Weights last = scopes.body / fmt::format("layers.{}", c.layers.size() - 1);
    return logits_of(c, scopes, c.mlp_width > 0 ? MlpBlock(last, c)(x) : x);
  };
  return network;
}

}  // namespace warploom
