#pragma once

// A mixture of experts: each token goes through a few of many gated MLPs.

#include "models/decoder/family.h"

namespace warploom::decoder {

/// Both are [batch, tokens, chosen]: a token's experts, and what their results are multiplied by.
struct Routing {
  Tensor experts, shares;
};

struct Experts : DecoderConfig::ExpertSizes {
  /// Where a config has the sizes. It may have the count as "num_local_experts" instead.
  struct Keys {
    std::string_view hidden = "moe_intermediate_size";
    std::string_view count = "num_experts";
    std::string_view chosen = "num_experts_per_tok";
  };

  /// Takes these sizes where the config has none, and notes the result in `c`.
  Experts read(const Config& config, const Keys& keys, DecoderConfig& c) const;

  /// The likeliest under a softmax of the router's logits, either over those alone or over all.
  Routing likeliest(const Tensor& logits, bool among_chosen = true) const;

  /// `own` is the scope of the experts' weights, in any of the layouts that checkpoints have.
  Tensor operator()(const Blocks& own, const Tensor& x, const Routing& routing) const;

  bool has_biases = false;
  /// Joins the results of the two first matrices. Without one, it is activation(gate) * up.
  std::function<Tensor(const Tensor& gate, const Tensor& up)> combine;
};

}  // namespace warploom::decoder
