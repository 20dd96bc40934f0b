#pragma once

#include <functional>
#include <span>

#include "models/common/packed_texts.h"
#include "models/common/workload.h"
#include "warploom/function.h"
#include "warploom/tasks.h"

namespace warploom::embedding {

/// A network of any family, as far as the features of each token.
struct TextEncoder {
  std::int64_t positions = 0;
  DType half_type = DType::f16;
  std::function<Tensor(const PackedTexts&)> encode;  ///< Gives [1, tokens, width].
};

/// Runs an encoder and a head on any number of texts, in ragged batches of similar lengths.
class TextBatcher {
 public:
  /// From the tokens' features to [texts, outputs]. `skipped` is a scalar: the tokens of the
  /// prompt.
  using Head =
      std::function<Tensor(const PackedTexts&, const Tensor& features, const Tensor& skipped)>;

  TextBatcher(const TextEncoder& encoder, const Head& head, const Device& device,
              const ModelOptions& options);

  std::int64_t outputs() const { return outputs_; }

  /// f32 [texts, outputs], in the texts' order.
  Array operator()(std::span<const TypedTokens> texts, std::int32_t skipped,
                   const Reporter& reporter) const;

  /// Calls `make` for each index, on the device's threads.
  std::vector<TypedTokens> tokenize(std::size_t count,
                                    const std::function<TypedTokens(std::size_t)>& make) const;

  /// One batch of made-up texts.
  Workload workload(int texts, std::int64_t tokens) const;

 private:
  using Batch = std::span<const TypedTokens* const>;

  /// The start of `sorted`, whose longest text is first, that makes one batch.
  Batch next_batch(Batch sorted) const;
  std::pair<NamedArrays, NamedSizes> call_for(Batch batch, std::int32_t skipped) const;

  Function function_;
  std::int64_t outputs_, most_tokens_;
  std::size_t most_texts_;
};

}  // namespace warploom::embedding
