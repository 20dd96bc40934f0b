#include "models/decoder/scopes.h"

#include <algorithm>

#include "base/fail.h"
#include "models/common/loading.h"
#include "models/decoder/recurrent.h"

namespace warploom::decoder {
namespace {

/// A weight that marks the body. Vision towers have layers too, and Qwen3.5 has one more layer for
/// drafting tokens, but none of those has this.
std::string mark_of(const DecoderConfig& config) {
  const auto layer = std::ranges::find_if(config.layers, &DecoderConfig::Layer::is_recurrent);
  if (layer == config.layers.end()) return "layers.0.input_layernorm.weight";
  return fmt::format("layers.{}.{}.A_log", layer - config.layers.begin(), mixer_scope(config));
}

}  // namespace

Scopes find_scopes(const DecoderConfig& config, const Weights& weights) {
  const std::string mark = mark_of(config);
  const std::optional<Weights> body = scope_holding(weights, mark);
  if (!body) {
    fail(ErrorKind::bad_data, "these are not the weights of a language model: no name ends in '{}'",
         mark);
  }
  const TokenTables tables =
      find_token_tables(weights, *body / config.names.embedding, "lm_head", config.tied_embeddings);
  check_depth(*body, std::ssize(config.layers), config.names.layer_norm + ".weight");
  return {*body, tables.embedding, tables.head};
}

DType matrix_type(const Weights& body) {
  Weights first = body / "layers.0.self_attn.q_proj";
  for (const char* other : {"layers.0.mixer.in_proj", "layers.0.linear_attn.in_proj_qkv"}) {
    if ((body / other).contains("weight")) first = body / other;
  }
  return loaded_type(first);
}

}  // namespace warploom::decoder
