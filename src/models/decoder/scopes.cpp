#include "models/decoder/scopes.h"

#include "base/fail.h"
#include "models/common/loading.h"
#include "models/decoder/family.h"

namespace warploom::decoder {

Scopes find_scopes(const DecoderConfig& config, const Weights& stored) {
  const Weights weights = config.family->adapt(stored);
  const std::string& mark = config.names.mark;
  const std::optional<Weights> body = scope_holding(weights, mark);
  if (!body) {
    fail(ErrorKind::bad_data, "these are not the weights of a language model: no name ends in '{}'",
         mark);
  }
  const TokenTables tables =
      find_token_tables(weights, *body / config.names.embedding, "lm_head", config.tied_embeddings);
  check_depth(*body, std::ssize(config.layers) + config.draft_layers,
              config.names.layer_norm + ".weight");
  return {*body, tables.embedding, tables.head};
}

}  // namespace warploom::decoder
