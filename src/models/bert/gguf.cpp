#include "models/bert/gguf.h"

#include <array>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "formats/adapted_weights.h"
#include "formats/json.h"

namespace warploom::bert {
namespace {

constexpr auto renamings = std::to_array<formats::Renaming>({
    {"token_embd", "embeddings.word_embeddings"},
    {"token_types", "embeddings.token_type_embeddings"},
    {"position_embd", "embeddings.position_embeddings"},
    {"token_embd_norm", "embeddings.LayerNorm"},
    {"blk.#.attn_q", "encoder.layer.#.attention.self.query"},
    {"blk.#.attn_k", "encoder.layer.#.attention.self.key"},
    {"blk.#.attn_v", "encoder.layer.#.attention.self.value"},
    {"blk.#.attn_output", "encoder.layer.#.attention.output.dense"},
    {"blk.#.attn_output_norm", "encoder.layer.#.attention.output.LayerNorm"},
    {"blk.#.ffn_up", "encoder.layer.#.intermediate.dense"},
    {"blk.#.ffn_down", "encoder.layer.#.output.dense"},
    {"blk.#.layer_output_norm", "encoder.layer.#.output.LayerNorm"},
    {"cls", "classifier.dense"},
    {"cls.output", "classifier.out_proj"},
});

}  // namespace

bool is_llama_cpp_file(const Checkpoint& checkpoint) {
  return checkpoint.gguf().value_or(Config()).contains("bert.block_count");
}

Config read_config(const Checkpoint& checkpoint) {
  if (!is_llama_cpp_file(checkpoint)) return checkpoint.config();
  const Config metadata = *checkpoint.gguf();
  const Weights weights = checkpoint.weights();
  const auto rows_of = [&](const char* table) {
    const Shape shape = weights.type(table).shape;
    return shape.size() == 2 ? shape[0] : 1;
  };
  const bool classifies = weights.contains("cls.output.weight");
  if (classifies && !weights.contains("cls.weight")) {
    fail(ErrorKind::unsupported,
         "{} lacks the pooler that its scores need, which llama.cpp's converter drops; use the "
         "model's own files",
         metadata.origin());
  }
  // The converter cuts off the rows that RoBERTa's positions skip, which leaves a BERT.
  return formats::to_config(
      {{"model_type", "bert"},
       {"architectures",
        nlohmann::json::array({classifies ? "BertForSequenceClassification" : "BertModel"})},
       {"vocab_size", rows_of("token_embd.weight")},
       {"type_vocab_size", rows_of("token_types.weight")},
       {"max_position_embeddings", rows_of("position_embd.weight")},
       {"hidden_size", metadata.integer("bert.embedding_length")},
       {"intermediate_size", metadata.integer("bert.feed_forward_length")},
       {"num_hidden_layers", metadata.integer("bert.block_count")},
       {"num_attention_heads", metadata.integer("bert.attention.head_count")},
       {"layer_norm_eps", metadata.number("bert.attention.layer_norm_epsilon")}},
      metadata.origin());
}

Weights read_weights(const Checkpoint& checkpoint) {
  return is_llama_cpp_file(checkpoint) ? formats::renamed(checkpoint.weights(), renamings)
                                       : checkpoint.weights();
}

}  // namespace warploom::bert
