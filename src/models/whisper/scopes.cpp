#include "models/whisper/scopes.h"

#include <optional>

#include "base/fail.h"
#include "models/common/loading.h"

namespace warploom::whisper {

Scopes find_scopes(const WhisperConfig& config, const Weights& weights) {
  const std::optional<Weights> body = scope_holding(weights, "encoder.conv1.weight");
  if (!body) {
    fail(ErrorKind::bad_data,
         "these are not the weights of a Whisper model: no name ends in 'encoder.conv1.weight'");
  }
  const TokenTables tables = find_token_tables(weights, *body / "decoder.embed_tokens", "proj_out",
                                               config.tied_embeddings);
  check_depth(*body / "encoder", config.encoder.layers, "fc1.weight");
  check_depth(*body / "decoder", config.decoder.layers, "fc1.weight");
  return {*body, tables.embedding, tables.head};
}

}  // namespace warploom::whisper
