#include "models/whisper/network.h"

#include <cmath>

#include "base/fail.h"
#include "ir/guards.h"
#include "models/common/loading.h"

namespace warploom {
namespace {

constexpr double epsilon = 1e-5;

MultiHeadAttention attention_in(const Weights& w, std::int64_t width, std::int64_t heads) {
  return {w, heads, width, {.out_name = "out_proj", .needs_key_bias = false}};
}

struct EncoderLayer {
  EncoderLayer(const Weights& w, const WhisperConfig& c)
      : self_norm(w / "self_attn_layer_norm", c.width, epsilon),
        mlp_norm(w / "final_layer_norm", c.width, epsilon),
        self(attention_in(w / "self_attn", c.width, c.encoder.heads)),
        mlp(w, c.width, c.encoder.mlp_width, activation_named(c.activation)) {}

  Tensor operator()(Tensor x) const {
    const Tensor h = self_norm(x);
    x = x + self(h, self.project(h));
    return x + mlp(mlp_norm(x));
  }

  LayerNorm self_norm, mlp_norm;
  MultiHeadAttention self;
  Mlp mlp;
};

/// What one decoder layer attends to. Without caches, that is only what this run is given.
struct Memory {
  /// Adds to the text's cache; see generate::Batch::append.
  std::function<KeysValues(const KeysValues&, AttentionOptions&)> remember;
  KvCache audio;
  Tensor encoded;  ///< Absent if `audio` has been filled already.
  AttentionOptions text_options{.mask = Mask::causal};
  AttentionOptions audio_options;
  std::function<void(const Tensor&)> on_audio_queries;
};

struct DecoderLayer {
  DecoderLayer(const Weights& w, const WhisperConfig& c)
      : self_norm(w / "self_attn_layer_norm", c.width, epsilon),
        cross_norm(w / "encoder_attn_layer_norm", c.width, epsilon),
        mlp_norm(w / "final_layer_norm", c.width, epsilon),
        self(attention_in(w / "self_attn", c.width, c.decoder.heads)),
        cross(attention_in(w / "encoder_attn", c.width, c.decoder.heads)),
        mlp(w, c.width, c.decoder.mlp_width, activation_named(c.activation)) {}

  Tensor operator()(Tensor x, const Memory& m) const {
    const Tensor h = self_norm(x);
    AttentionOptions options = m.text_options;
    const KeysValues text = m.remember ? m.remember(self.project(h), options) : self.project(h);
    x = x + self(h, text, options);
    const KeysValues audio = m.encoded ? cross.project(m.encoded, m.audio) : m.audio.contents();
    const Tensor asking = cross_norm(x);
    if (m.on_audio_queries) m.on_audio_queries(split_heads(cross.q(asking), cross.heads));
    x = x + cross(asking, audio, m.audio_options);
    return x + mlp(mlp_norm(x));
  }

  LayerNorm self_norm, cross_norm, mlp_norm;
  MultiHeadAttention self, cross;
  Mlp mlp;
};

/// From mel features [batch, bins, frames] to [batch, frames / 2, width].
void encode(Flow& flow, const WhisperConfig& c) {
  const Embedding positions(flow.weights() / "embed_positions", c.encoder.positions, c.width);
  flow.block<Conv>("conv1", c.mel_bins, c.width, Shape{3}, ConvOptions{.padding = {1}})
      .then(gelu)
      .block<Conv>("conv2", c.width, c.width, Shape{3}, ConvOptions{.stride = {2}, .padding = {1}})
      .then(gelu)
      .then([&](const Tensor& x) {
        return swap_axes(x, 1, 2) + slice(positions.table, 0, 0, x.dim(2));
      })
      .repeat("layers", c.encoder.layers,
              [&](Flow& f, std::int64_t) { f.then(EncoderLayer(f.weights(), c)); })
      .block<LayerNorm>("layer_norm", c.width, epsilon);
}

using MemoryOfLayer = std::function<Memory(std::int64_t)>;

void run_decoder_layers(Flow& flow, const WhisperConfig& c, const Tensor& positions,
                        const MemoryOfLayer& memory_of_layer) {
  const Embedding place(flow.weights() / "embed_positions", c.decoder.positions, c.width);
  flow.from(flow.value() + place(positions))
      .repeat("layers", c.decoder.layers, [&](Flow& f, std::int64_t layer) {
        f.from(DecoderLayer(f.weights(), c)(f.value(), memory_of_layer(layer)));
      });
}

/// From embedded tokens to the last hidden states. The flow may name "logit_indices" to keep.
void decode(Flow& flow, const WhisperConfig& c, const Tensor& positions,
            const MemoryOfLayer& memory_of_layer) {
  run_decoder_layers(flow, c, positions, memory_of_layer);
  if (const Tensor wanted = flow.find("logit_indices")) {
    flow.from(take_along(flow.value(), unsqueeze(wanted, -1), 1));
  }
  flow.block<LayerNorm>("layer_norm", c.width, epsilon);
}

TensorSpec cache_type(const WhisperConfig& c, DType dtype, const Dim& slots, std::int64_t length) {
  return {dtype, {slots, c.decoder.heads, length, c.width / c.decoder.heads}};
}

KvCache self_cache(Flow& flow, const WhisperConfig& c, const WhisperCaches& caches,
                   std::int64_t layer) {
  return {flow, fmt::format("self.{}", layer),
          cache_type(c, caches.dtype, caches.slots, caches.capacity), flow.get("cache_lengths"),
          flow.get("slots")};
}

KvCache cross_cache(Flow& flow, const WhisperConfig& c, const WhisperCaches& caches,
                    std::int64_t layer) {
  // A graph that only reads them need not name "cross_slots".
  const Tensor slots = flow.find("cross_slots");
  return {flow, fmt::format("cross.{}", layer),
          cache_type(c, caches.dtype, caches.cross_slots, caches.frames),
          slots ? full(slots.dims(), 0, DType::i32) : Tensor(), slots};
}

/// As `decode`, after the tokens in the caches. The flow names the inputs of `prefill`.
void decode_cached(Flow& flow, const WhisperConfig& c, const WhisperCaches& caches) {
  const Dim tokens = flow.value().dim(1);
  const AttentionOptions text{.mask = Mask::causal,
                              .key_lengths = flow.get("cache_lengths") + tokens,
                              .key_mask = flow.find("key_mask"),
                              .slots = flow.get(flow.find("key_slots") ? "key_slots" : "slots")};
  decode(flow, c, unsqueeze(flow.get("positions"), 1) + arange(tokens), [&](std::int64_t layer) {
    const auto remember = [&, layer](const KeysValues& fresh, AttentionOptions& /*options*/) {
      return self_cache(flow, c, caches, layer).append(fresh.keys, fresh.values);
    };
    return Memory{.remember = remember,
                  .audio = cross_cache(flow, c, caches, layer),
                  .encoded = flow.find("encoder_hidden_states"),
                  .text_options = text,
                  .audio_options = {.slots = flow.get("cross_slots")}};
  });
}

void declare_cached_inputs(Flow& flow, const Dim& batch, const WhisperConfig& c,
                           const WhisperCaches& caches, const WhisperInputs& optional) {
  for (const char* name : {"positions", "cache_lengths", "slots", "cross_slots"}) {
    flow.input(name, DType::i32, {batch});
  }
  if (optional.encoder_hidden_states) {
    flow.input("encoder_hidden_states", DType::f32, {batch, caches.frames, c.width});
  }
  if (optional.key_mask) flow.input("key_mask", DType::boolean, {batch, caches.capacity});
  if (optional.key_slots) flow.input("key_slots", DType::i32, {batch, caches.capacity});
  if (optional.logit_indices != 0) {
    flow.input("logit_indices", DType::i32, {batch, optional.logit_indices});
  }
}

void check_count(std::string_view what, const Dim& count, std::int64_t largest) {
  if (!ir::can_fit(1, count) || !ir::can_fit(count, largest)) {
    reject("this Whisper model takes 1 to {} {}, not {}", largest, what, count);
  }
}

}  // namespace

WhisperNetwork::WhisperNetwork(const WhisperConfig& config, const Weights& weights)
    : WhisperNetwork(config, whisper::find_scopes(config, weights)) {}

WhisperNetwork::WhisperNetwork(const WhisperConfig& config, const whisper::Scopes& scopes)
    : config_(config),
      body_(scopes.body),
      embedding_(scopes.embedding),
      projection_(scopes.projection) {
  // These take every weight, so one that is wrong is found now.
  encoder(1, 1);
  decoder(1, 1, 1);
}

std::map<std::string, Shape> WhisperNetwork::weight_shapes(const WhisperConfig& config) {
  return declared_weights([&](const Weights& w) {
    const Weights embedding = w / "model.decoder.embed_tokens";
    const WhisperNetwork network(
        config, whisper::Scopes{w / "model", embedding,
                                config.tied_embeddings ? embedding : w / "proj_out"});
  });
}

DType WhisperNetwork::matrix_type() const { return loaded_type(body_ / "decoder.layers.0.fc1"); }

Graph WhisperNetwork::encoder(const Dim& batch, std::int64_t mel_frames) const {
  check_count("mel frames", mel_frames, config_.mel_frames());
  Flow flow(body_ / "encoder");
  flow.from(flow.input("input_features", DType::f32, {batch, config_.mel_bins, mel_frames}))
      .stage("encoder", [&](Flow& f) { encode(f, config_); })
      .output("last_hidden_state");
  return flow.graph();
}

Graph WhisperNetwork::decoder(const Dim& batch, const Dim& tokens, std::int64_t frames) const {
  check_count("tokens", tokens, config_.decoder.positions);
  Flow flow(body_ / "decoder");
  flow.from(flow.input("input_ids", DType::i32, {batch, tokens}));
  const Tensor encoded =
      flow.input("encoder_hidden_states", DType::f32, {batch, frames, config_.width});
  const auto memory = [&](std::int64_t) { return Memory{.encoded = encoded}; };
  flow.then(embedding())
      .stage("decoder", [&](Flow& f) { decode(f, config_, arange(tokens), memory); })
      .then(projection())
      .output("logits");
  return flow.graph();
}

Graph WhisperNetwork::cross_kv(const Dim& batch, const WhisperCaches& caches) const {
  Flow flow(body_ / "decoder");
  flow.from(flow.input("encoder_hidden_states", DType::f32, {batch, caches.frames, config_.width}));
  flow.input("cross_slots", DType::i32, {batch});
  flow.repeat("layers", config_.decoder.layers, [&](Flow& f, std::int64_t layer) {
    const auto cross =
        attention_in(f.weights() / "encoder_attn", config_.width, config_.decoder.heads);
    cross.project(f.value(), cross_cache(f, config_, caches, layer));
  });
  return flow.graph();
}

Graph WhisperNetwork::prefill(const Dim& batch, const Dim& tokens, const WhisperCaches& caches,
                              const WhisperInputs& inputs) const {
  check_count("tokens", tokens, config_.decoder.positions);
  Flow flow(body_ / "decoder");
  flow.from(flow.input("input_ids", DType::i32, {batch, tokens}));
  declare_cached_inputs(flow, batch, config_, caches, inputs);
  flow.then(embedding())
      .stage("decoder", [&](Flow& f) { decode_cached(f, config_, caches); })
      .then(projection())
      .output("logits");
  return flow.graph();
}

Graph WhisperNetwork::step(const Dim& batch, const WhisperCaches& caches,
                           const WhisperInputs& inputs) const {
  return prefill(batch, 1, caches, inputs);
}

generate::Network WhisperNetwork::for_token_loop(const WhisperCaches& caches) const {
  const auto body = [self = *this, caches](const generate::Batch& step) {
    Flow flow(self.body_ / "decoder");
    const AttentionOptions to_audio = step.to_sources(caches.frames);
    flow.from(step.ids()).then(self.embedding());
    run_decoder_layers(flow, self.config_, step.positions(), [&](std::int64_t layer) {
      const auto remember = [&, layer](const KeysValues& fresh, AttentionOptions& options) {
        return step.append(flow, fmt::format("self.{}", layer), fresh, options);
      };
      return Memory{.remember = remember,
                    .audio = cross_cache(flow, self.config_, caches, layer),
                    .audio_options = to_audio};
    });
    return flow;
  };
  const auto head = [self = *this](const Tensor& x) {
    return self.projection()(
        LayerNorm(self.body_ / "decoder.layer_norm", self.config_.width, epsilon)(x));
  };
  return {.layout = {.context = config_.decoder.positions, .page_size = 1, .windows = {0}},
          .cache_type = caches.dtype,
          .width = config_.width,
          .vocabulary = config_.vocabulary,
          .body = body,
          .head = head};
}

Tensor WhisperNetwork::text_logits(const WhisperCaches& caches, const Tensor& ids,
                                   const Tensor& cross_slots) const {
  Flow flow(body_ / "decoder");
  flow.from(ids).then(embedding());
  decode(flow, config_, arange(ids.dim(1)), [&](std::int64_t layer) {
    return Memory{.audio = cross_cache(flow, config_, caches, layer),
                  .audio_options = {.slots = cross_slots}};
  });
  return flow.then(projection()).value();
}

// The rows pass as tokens that each see only themselves, so the window's keys are read once.
Tensor WhisperNetwork::opening_logits(const WhisperCaches& caches, std::int32_t start,
                                      const Tensor& choices, const Tensor& bias,
                                      const Tensor& cross_slots) const {
  const std::int64_t rows = bias.size(0);
  Flow flow(body_ / "decoder");
  flow.from(full({1, rows}, start, DType::i32)).then(embedding());
  decode(flow, config_, full({rows}, 0, DType::i32), [&](std::int64_t layer) {
    return Memory{.audio = cross_cache(flow, config_, caches, layer),
                  .text_options = {.mask = Mask::sliding_window, .window = 1},
                  .audio_options = {.bias = bias, .slots = cross_slots}};
  });
  return linear(reshape(flow.value(), {rows, -1}), gather(projection().weight, choices));
}

std::vector<Tensor> WhisperNetwork::audio_scores(const WhisperCaches& caches, const Tensor& ids,
                                                 const Tensor& cross_slots,
                                                 std::span<const whisper::Head> heads) const {
  Flow flow(body_ / "decoder");
  flow.from(ids).then(embedding());
  std::vector<Tensor> scores;
  decode(flow, config_, arange(ids.dim(1)), [&](std::int64_t layer) {
    const KvCache audio = cross_cache(flow, config_, caches, layer);
    const auto score = [&, layer, cache = audio.contents().keys](const Tensor& queries) {
      std::vector<Tensor> asked, keys;
      for (const whisper::Head& head : heads) {
        if (head.layer != layer) continue;
        asked.push_back(slice(queries, 1, head.index, head.index + 1));
        keys.push_back(gather(slice(cache, 1, head.index, head.index + 1), cross_slots));
      }
      if (asked.empty()) return;
      const Tensor products =
          matmul(concat(asked, 1), swap_axes(cast(concat(keys, 1), DType::f32), 2, 3));
      scores.push_back(reshape(products, {products.dim(1), ids.dim(1), caches.frames}) /
                       std::sqrt(queries.size(3)));
    };
    return Memory{
        .audio = audio, .audio_options = {.slots = cross_slots}, .on_audio_queries = score};
  });
  return scores;
}

}  // namespace warploom
