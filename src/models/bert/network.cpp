#include "models/bert/network.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "formats/weight_store.h"
#include "models/common/loading.h"

namespace warploom::bert {
namespace {

struct AttentionNames {
  std::string_view q, k, v, out, norm;
};
constexpr AttentionNames bert_names{"self.query", "self.key", "self.value", "output.dense",
                                    "output.LayerNorm"};
constexpr AttentionNames mpnet_names{"attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm"};

/// The first checkpoints have TensorFlow's names.
Tensor normed(const Weights& w, const ModelConfig& c, const Tensor& x) {
  if (!w.contains("gamma")) return LayerNorm(w, c.width, c.epsilon)(x);
  return layer_norm(x, w.tensor("gamma", {c.width}), w.tensor("beta", {c.width}), c.epsilon);
}

Weights body_of(const Weights& weights) {
  if (weights.store().declared) return weights;
  const std::optional<Weights> body = scope_holding(weights, "embeddings.word_embeddings.weight");
  if (!body)
    fail(
        ErrorKind::bad_data,
        "these are not the weights of a BERT: no name ends in 'embeddings.word_embeddings.weight'");
  return *body;
}

// As in T5: half of the buckets are for later tokens. On each side, half are for one distance each,
// and the rest grow in proportion up to the farthest. MPNet uses 32, whatever its config says.
constexpr std::int32_t side_buckets = 16, exact_buckets = 8, farthest = 128;

std::int32_t bucket_of(std::int32_t offset) {
  const std::int32_t distance = std::abs(offset), side = offset > 0 ? side_buckets : 0;
  if (distance < exact_buckets) return side + distance;
  // Squares keep the bounds, which are powers of the root of 2, exact.
  std::int32_t bucket = exact_buckets;
  while (bucket < side_buckets - 1 && distance * distance >= exact_buckets * exact_buckets
                                                                 << (bucket - exact_buckets + 1))
    ++bucket;
  return side + bucket;
}

}  // namespace

ModelConfig::ModelConfig(const Config& config)
    : vocabulary(read_size(config, "vocab_size", 30522)),
      width(read_size(config, "hidden_size", 768)),
      mlp_width(read_size(config, "intermediate_size", 3072)),
      layers(read_size(config, "num_hidden_layers", 12, max_layers)),
      heads(read_size(config, "num_attention_heads", 12)),
      table_rows(read_size(config, "max_position_embeddings", 512)),
      activation(activation_named(config.string("hidden_act", "gelu"))),
      epsilon(config.number("layer_norm_eps", 1e-12)),
      classifies(std::ranges::any_of(
          config.strings("architectures", {}),
          [](const std::string& name) { return name.ends_with("ForSequenceClassification"); })) {
  refuse_if(config.string("position_embedding_type", "absolute") != "absolute", config,
            "position_embedding_type");
  refuse_if(config.boolean("is_decoder", false), config, "is_decoder");
  const std::string type = config.string("model_type");
  if (type == "mpnet") {
    first_position = 2;
    relative_buckets = read_size(config, "relative_attention_num_buckets", 32);
  } else {
    if (type != "bert") first_position = config.integer("pad_token_id", 1) + 1;
    token_types = read_size(config, "type_vocab_size", 2);
  }
  if (width % heads != 0 || first_position < 0 || first_position >= table_rows) {
    fail(ErrorKind::bad_data,
         "{}: the {} heads must divide the width of {}, and 'pad_token_id' must leave some of the "
         "{} positions",
         config.origin(), heads, width, table_rows);
  }
}

Network::Network(const ModelConfig& config, const Weights& weights)
    : c_(config), top_(weights), body_(body_of(weights)) {
  if ((body_ / "encoder.layer" / c_.layers).contains("output.dense.weight")) {
    fail(ErrorKind::bad_data, "the weights have more than the {} layers that the config states",
         c_.layers);
  }
}

std::map<std::string, Shape> Network::weight_shapes(const ModelConfig& config) {
  return declared_weights([&](const Weights& w) { Network(config, w).hidden_states(1, 1); });
}

Tensor Network::relative_bias(const Dim& longest) const {
  std::vector<std::int32_t> buckets;
  for (std::int32_t offset = -farthest; offset <= farthest; ++offset)
    buckets.push_back(bucket_of(offset));
  const Tensor by_offset = Embedding(body_ / "encoder.relative_attention_bias", c_.relative_buckets,
                                     c_.heads)(constant(Array({std::ssize(buckets)}, buckets)));
  const Tensor offsets = arange(longest) - unsqueeze(arange(longest), 1);
  return gather(swap_axes(by_offset, 0, 1),
                minimum(maximum(offsets, -farthest), farthest) + farthest, 1);
}

Tensor Network::encode(const Tensor& ids, const Tensor& types, const Tensor& positions,
                       const Dim& longest, const Attend& attend) const {
  const Weights tables = body_ / "embeddings";
  Tensor x = Embedding(tables / "word_embeddings", c_.vocabulary, c_.width)(ids);
  // A model with one type ignores those that its tokenizer gives.
  if (c_.token_types > 0) {
    x = x + Embedding(tables / "token_type_embeddings", c_.token_types,
                      c_.width)(minimum(types, c_.token_types - 1));
  }
  x = x + Embedding(tables / "position_embeddings", c_.table_rows,
                    c_.width)(positions + c_.first_position);
  x = normed(tables / "LayerNorm", c_, x);

  const bool is_mpnet = c_.relative_buckets > 0;
  const AttentionNames& names = is_mpnet ? mpnet_names : bert_names;
  const AttentionOptions options{.bias = is_mpnet ? relative_bias(longest) : Tensor()};
  for (std::int64_t index = 0; index < c_.layers; ++index) {
    const Weights layer = body_ / "encoder.layer" / index, own = layer / "attention";
    const auto heads = [&](std::string_view name) {
      return split_heads(Linear(own / name, c_.width, c_.width)(x), c_.heads);
    };
    const Tensor mixed = attend(heads(names.q), {heads(names.k), heads(names.v)}, options);
    x = normed(own / names.norm, c_, x + Linear(own / names.out, c_.width, c_.width)(mixed));
    const Mlp mlp(layer, c_.width, c_.mlp_width, c_.activation, "intermediate.dense",
                  "output.dense");
    x = normed(layer / "output.LayerNorm", c_, x + mlp(x));
  }
  return x;
}

embedding::TextEncoder Network::encoder() const {
  return {.positions = c_.table_rows - c_.first_position,
          .encode = [*this](const PackedTexts& texts) {
            return encode(texts.ids, texts.types, texts.positions, PackedTexts::longest(),
                          std::bind_front(&PackedTexts::attend, &texts));
          }};
}

Graph Network::hidden_states(const Dim& batch, const Dim& tokens) const {
  const Tensor mask = input("attention_mask", DType::boolean, {batch, tokens});
  const auto attend = [&](const Tensor& queries, const KeysValues& memory,
                          AttentionOptions options) {
    options.key_mask = mask;
    return merge_heads(attention(queries, memory.keys, memory.values, options));
  };
  Flow flow;
  const Tensor ids = flow.input("input_ids", DType::i32, {batch, tokens});
  const Tensor types = flow.input("token_type_ids", DType::i32, {batch, tokens});
  return flow.output("last_hidden_state", encode(ids, types, arange(tokens), tokens, attend))
      .graph();
}

Tensor Network::classify(const Tensor& first) const {
  // BERT's first layer is the pooler of its body. The other families have both in the head.
  const bool has_both = top_.contains("classifier.dense.weight");
  const Weights last = top_ / (has_both ? "classifier.out_proj" : "classifier");
  if (const Shape shape = last.type("weight").shape; shape.size() == 2 && shape[0] != 1) {
    fail(ErrorKind::unsupported,
         "the model sorts texts into {} classes; a reranker gives one score", shape[0]);
  }
  const Linear dense(has_both ? top_ / "classifier.dense" : body_ / "pooler.dense", c_.width,
                     c_.width);
  return Linear(last, c_.width, 1)(tanh(dense(first)));
}

}  // namespace warploom::bert
