#pragma once

// The two tasks, for a network of any family.

#include "models/embedding/modules.h"
#include "models/embedding/text_encoder.h"
#include "warploom/embedder.h"

namespace warploom::embedding {

/// `usual` is the pooling if the files name none.
std::shared_ptr<Embedder> make_embedder(const Checkpoint& checkpoint, const TextEncoder& encoder,
                                        Pooling usual, const Device& device,
                                        const ModelOptions& options);

/// `classify` goes from the first token's features [texts, width] to a logit [texts, 1].
std::shared_ptr<Reranker> make_reranker(const Checkpoint& checkpoint, const TextEncoder& encoder,
                                        const std::function<Tensor(const Tensor&)>& classify,
                                        const Device& device, const ModelOptions& options);

}  // namespace warploom::embedding
