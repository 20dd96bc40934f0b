#pragma once

// BERT, RoBERTa, XLM-RoBERTa and MPNet, which differ in how a token learns its position.

#include <map>
#include <string>
#include <vector>

#include "models/embedding/text_encoder.h"
#include "warploom/config.h"

namespace warploom::bert {

struct ModelConfig {
  explicit ModelConfig(const Config& config);

  static std::vector<std::string_view> model_types() {
    return {"bert", "roberta", "xlm-roberta", "mpnet"};
  }

  std::int64_t vocabulary, width, mlp_width, layers, heads;
  std::int64_t table_rows;          ///< Of the positions' embedding.
  std::int64_t first_position = 0;  ///< RoBERTa's come after the padding token's id.
  std::int64_t token_types = 0;
  std::int64_t relative_buckets = 0;  ///< MPNet's attention has a bias by distance.
  Activation activation;
  double epsilon;
  bool classifies;  ///< It has a head for a whole text or pair.
};

class Network {
 public:
  /// Finds the weights under whatever prefix they have.
  Network(const ModelConfig& config, const Weights& weights);

  static std::map<std::string, Shape> weight_shapes(const ModelConfig& config);

  embedding::TextEncoder encoder() const;

  /// From "input_ids", "token_type_ids" and "attention_mask" to "last_hidden_state".
  Graph hidden_states(const Dim& batch, const Dim& tokens) const;

  /// From the first token's features to one logit.
  Tensor classify(const Tensor& first) const;

 private:
  using Attend = std::function<Tensor(const Tensor& queries, const KeysValues& memory,
                                      const AttentionOptions& options)>;

  Tensor encode(const Tensor& ids, const Tensor& types, const Tensor& positions, const Dim& longest,
                const Attend& attend) const;
  Tensor relative_bias(const Dim& longest) const;

  ModelConfig c_;
  Weights top_, body_;
};

}  // namespace warploom::bert
