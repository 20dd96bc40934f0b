#include "models/decoder/network.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "ir/guards.h"
#include "models/common/loading.h"
#include "models/common/states.h"
#include "models/decoder/family.h"
#include "models/decoder/rope.h"

namespace warploom {
namespace {

/// What a graph is built for.
struct Pass {
  Dim batch, tokens;
  DecoderInputs inputs;
  std::optional<DecoderCaches> caches;

  /// A step of the token loop, which has all the inputs and the caches. The last MLP is then left
  /// out.
  const generate::Batch* step = nullptr;
  const PackedTexts* texts = nullptr;
};

void declare_inputs(Flow& flow, const Pass& pass) {
  if (pass.step != nullptr || pass.texts != nullptr) {
    flow.from(pass.step != nullptr ? pass.step->ids() : pass.texts->ids);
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

/// The parts that DecoderConfig::image_token_width lists. All are absent in a step without images.
struct ImageTokens {
  ImageTokens(const DecoderConfig& c, const Pass& pass) {
    if (pass.step == nullptr) return;
    const std::int64_t all = c.image_token_width();
    const auto [marks, features] = pass.step->inserts(all);
    if (!features) return;
    is_image = marks;
    embeddings = slice(features, -1, 0, c.width);
    for (std::int64_t i = 1; i <= c.deepstack_layers; ++i) {
      deepstack.push_back(slice(features, -1, i * c.width, (i + 1) * c.width));
    }
    if (c.has_grid_positions()) grid = slice(features, -1, all - 2, all);
  }

  Tensor is_image, embeddings, grid;
  std::vector<Tensor> deepstack;
};

Tensor positions_of(const Flow& flow, const Pass& pass) {
  if (pass.step != nullptr) return pass.step->positions();
  if (pass.texts != nullptr) return pass.texts->positions;
  const Tensor own = unsqueeze(arange(pass.tokens), 0);
  return pass.caches ? own + unsqueeze(flow.get("positions"), 1) : own;
}

void add_rope_tables(Flow& flow, const DecoderConfig& c, const Pass& pass, const Tensor& positions,
                     const Tensor& grid) {
  for (const auto& [slot, rope] : c.ropes) {
    const std::string suffix = slot.empty() ? "" : "_" + slot;
    const auto given = [&](const std::string& name) {
      return flow.input(name + suffix, DType::f32,
                        {pass.inputs.rope_rows, std::ssize(rope.frequencies)});
    };
    const Rotary tables = pass.inputs.rope_rows == 0
                              ? decoder::tables_at(rope, positions, grid)
                              : Rotary::rows(positions, given("rope_cos"), given("rope_sin"));
    flow.then(RopeTables{tables.cos, tables.sin, slot});
  }
}

/// All that a layer's queries see, and how attention finds it.
struct Memory {
  KeysValues contents;
  AttentionOptions options;
};

/// Adds new keys and values to the layer's cache, if it has one.
Memory remember(const decoder::Layer& layer, const Pass& pass, const KeysValues& fresh) {
  Flow& flow = layer.flow;
  const std::int64_t window = layer.settings().window;
  AttentionOptions options{.mask = window > 0 ? Mask::sliding_window : Mask::causal,
                           .window = window,
                           .scale = layer.c.attention_scale,
                           .key_mask = flow.find("attention_mask")};
  if (!layer.c.is_causal) {
    return {fresh,
            {.scale = options.scale, .bias = window > 0 ? pass.texts->band(window / 2) : Tensor()}};
  }
  if (pass.step != nullptr) {
    KeysValues all = pass.step->append(flow, layer.cache_name(), fresh, options);
    if (layer.settings().sees_whole_images) pass.step->see_whole_span(all, options);
    return {all, options};
  }
  if (!pass.caches) return {fresh, options};
  const auto& [dtype, slots, capacity] = *pass.caches;
  const Tensor lengths = flow.get("cache_lengths");
  options.key_lengths = lengths + pass.tokens;
  options.slots = flow.get("slots");
  const TensorSpec type{dtype, {slots, fresh.keys.dim(1), capacity, fresh.keys.dim(3)}};
  if (!fresh.values) {
    const Tensor keys = cache_write(flow.state(layer.cache_name() + ".key", dtype, type.shape),
                                    fresh.keys, lengths, options.slots);
    flow.update(keys);
    return {{keys}, options};
  }
  return {KvCache(flow, layer.cache_name(), type, lengths, options.slots)
              .append(fresh.keys, fresh.values),
          options};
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
void run_layers(Flow& flow, const DecoderConfig& c, const Pass& pass, const Tensor& positions,
                const std::vector<Tensor>& deepstack, std::int64_t depth) {
  const decoder::RecurrentRows rows = recurrent_rows(flow, pass);
  std::vector<Memory> memories(depth);
  flow.set(depth_name(0), flow.value()).repeat("layers", depth, [&](Flow& f, std::int64_t index) {
    decoder::Layer layer{{c, f.weights()}, f, index, positions, rows};
    layer.attention = [&](const Tensor& queries, const KeysValues& fresh, const Tensor& sinks) {
      if (fresh.keys) memories[index] = remember(layer, pass, fresh);
      auto [all, options] = memories[layer.settings().keys_from.value_or(index)];
      options.sinks = sinks;
      if (c.latent_width > 0) {
        all.values = slice(all.keys, -1, 0, c.latent_width);
        options.value_scales = options.key_scales;
      }
      return pass.texts != nullptr ? pass.texts->attend(queries, all, options)
                                   : merge_heads(attention(queries, all.keys, all.values, options));
    };
    f.from(c.family->mix(layer, f.value()));
    // After the last attention, no token needs any other.
    if (pass.step != nullptr && index + 1 == depth) return;
    if (const Tensor wanted = f.find("logit_indices"); wanted && index + 1 == depth) {
      f.from(take_along(f.value(), unsqueeze(wanted, -1), 1));
    }
    f.from(c.family->feed_forward(layer, index, f.value()));
    if (index < std::ssize(deepstack)) f.from(f.value() + deepstack[index]);
    f.set(depth_name(index + 1), f.value());
  });
}

Flow trunk(const DecoderConfig& c, const decoder::Scopes& scopes, const Pass& pass,
           std::int64_t depth) {
  if (!c.is_causal && pass.texts == nullptr) {
    fail(ErrorKind::unsupported,
         "the model sets 'use_bidirectional_attention', and so only gives embeddings");
  }
  Flow flow(scopes.body);
  flow.stage("inputs", [&](Flow& f) { declare_inputs(f, pass); });
  const Tensor ids = flow.value(), positions = positions_of(flow, pass);
  const ImageTokens images(c, pass);
  flow.stage("rope", [&](Flow& f) { add_rope_tables(f, c, pass, positions, images.grid); })
      .then([&](const Tensor& x) {
        const Tensor own = Embedding(scopes.embedding, c.vocabulary, c.width)(x);
        return images.is_image ? where(images.is_image, images.embeddings, own) : own;
      })
      .then([&](Flow& f) { c.family->enter(f, {c, scopes.body}, ids, positions); })
      .stage("layers",
             [&](Flow& f) { run_layers(f, c, pass, positions, images.deepstack, depth); });
  return flow;
}

Tensor logits_of(const DecoderConfig& c, const decoder::Scopes& scopes, const Tensor& stream) {
  const Tensor x = Linear(scopes.head, c.width, c.vocabulary,
                          false)(c.family->last_norm({c, scopes.body}, stream));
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
      scopes_.body.contains(name) && config_.ropes.contains("")) {
    std::vector<float>& frequencies = config_.ropes.at("").frequencies;
    scopes_.body.tensor(name, {std::ssize(frequencies)});
    const Array divisors = scopes_.body.array(name).to(DType::f32);
    std::ranges::transform(frequencies, divisors.values<float>(), frequencies.begin(),
                           std::divides());
  }
  // These take every weight, so one that is wrong is found now.
  if (config_.is_causal) {
    logits(1, 1);
  } else {
    encode(PackedTexts());
  }
}

std::map<std::string, Shape> DecoderNetwork::weight_shapes(const DecoderConfig& config) {
  return declared_weights([&](const Weights& w) {
    const Weights body = w / config.names.body, embedding = body / config.names.embedding;
    predict(config, {body, embedding, config.tied_embeddings ? embedding : w / "lm_head"}, {1, 1});
  });
}

DType DecoderNetwork::matrix_type() const {
  return loaded_type(scopes_.body / "layers.0" / config_.names.matrix);
}

DType DecoderNetwork::half_type() const {
  return matrix_type() == DType::f16 ? DType::f16 : DType::bf16;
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

Tensor DecoderNetwork::encode(const PackedTexts& texts) const {
  if (config_.has_recurrent_layers()) {
    fail(ErrorKind::unsupported, "a model with recurrent layers cannot give embeddings");
  }
  const Flow flow = trunk(config_, scopes_, {.texts = &texts}, std::ssize(config_.layers));
  return config_.family->last_norm({config_, scopes_.body}, flow.value());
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
      .vocabulary = config_.vocabulary,
      .insert_width = config_.image_token_width()};
  network.options.half_type = half_type();
  network.cache_type =
      quantises_cache ? DType::i8 : choose_cache_type(device, network.options, matrix_type());
  for (const DecoderConfig::Layer& layer : config_.layers) {
    std::vector<std::int64_t>& windows = network.layout.windows;
    if (!layer.is_recurrent && std::ranges::count(windows, layer.window) == 0)
      windows.push_back(layer.window);
  }
  network.body = [c = config_, scopes = scopes_](const generate::Batch& step) {
    return trunk(c, scopes, {.step = &step}, std::ssize(c.layers));
  };
  network.head = [c = config_, scopes = scopes_](const Tensor& x) {
    const std::int64_t last = std::ssize(c.layers) - 1;
    return logits_of(c, scopes,
                     c.family->feed_forward({c, scopes.body / "layers" / last}, last, x));
  };
  return network;
}

}  // namespace warploom
