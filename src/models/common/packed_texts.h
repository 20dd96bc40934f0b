#pragma once

#include <span>

#include "warploom/executable.h"
#include "warploom/nn.h"
#include "warploom/tokenizer.h"

namespace warploom {

/// A ragged batch of whole texts, as a graph sees it: the tokens of all lie in one row, so that no
/// matmul works on padding. It declares the graph's inputs, whose sizes are named.
class PackedTexts {
 public:
  PackedTexts();

  /// The inputs and the sizes of a call. No text may be empty.
  static std::pair<NamedArrays, NamedSizes> pack(std::span<const TypedTokens* const> texts);

  /// The length of the longest text.
  static Dim longest() { return {"longest"}; }

  /// x [1, tokens, ...] as [texts, longest, ...]. A shorter text repeats its last token.
  Tensor by_text(const Tensor& x) const;

  /// Of x [1, tokens, width], each text's token at its entry of `places`: [texts, width].
  Tensor at(const Tensor& x, const Operand& places) const;

  /// Within each text, from [1, heads, tokens, d] to [1, tokens, heads * d]. A bias is for
  /// [longest, longest].
  Tensor attend(const Tensor& queries, const KeysValues& memory, AttentionOptions options) const;

  /// The bias by which a token sees only those up to `radius` places away.
  Tensor band(std::int64_t radius) const;

  Tensor ids, types, positions;  ///< [1, tokens]
  Tensor lengths;                ///< [texts]

 private:
  Tensor starts_, owners_, places_;
};

}  // namespace warploom
