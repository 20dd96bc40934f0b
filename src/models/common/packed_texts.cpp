#include "models/common/packed_texts.h"

#include <limits>

#include "warploom/ops/shapes.h"

namespace warploom {

PackedTexts::PackedTexts()
    : ids(input("input_ids", DType::i32, {1, "tokens"})),
      types(input("token_type_ids", DType::i32, {1, "tokens"})),
      positions(input("positions", DType::i32, {1, "tokens"})),
      lengths(input("lengths", DType::i32, {"texts"})),
      starts_(input("starts", DType::i32, {"texts"})),
      owners_(input("owners", DType::i32, {1, "tokens"})),
      places_(unsqueeze(starts_, 1) + minimum(arange(longest()), unsqueeze(lengths, 1) - 1)) {}

std::pair<NamedArrays, NamedSizes> PackedTexts::pack(std::span<const TypedTokens* const> texts) {
  std::vector<std::int32_t> ids, types, positions, owners, lengths, starts;
  for (const TypedTokens* text : texts) {
    const auto length = static_cast<std::int32_t>(text->ids.size());
    starts.push_back(static_cast<std::int32_t>(ids.size()));
    ids.insert(ids.end(), text->ids.begin(), text->ids.end());
    types.insert(types.end(), text->types.begin(), text->types.end());
    types.resize(ids.size());
    for (std::int32_t position = 0; position < length; ++position) positions.push_back(position);
    owners.resize(ids.size(), static_cast<std::int32_t>(lengths.size()));
    lengths.push_back(length);
  }
  const Shape of_tokens{1, std::ssize(ids)}, of_texts{std::ssize(texts)};
  return {{{"input_ids", Array(of_tokens, ids)},
           {"token_type_ids", Array(of_tokens, types)},
           {"positions", Array(of_tokens, positions)},
           {"owners", Array(of_tokens, owners)},
           {"lengths", Array(of_texts, lengths)},
           {"starts", Array(of_texts, starts)}},
          {{"longest", std::ranges::max(lengths)}}};
}

Tensor PackedTexts::by_text(const Tensor& x) const { return gather(squeeze(x, 0), places_); }

Tensor PackedTexts::at(const Tensor& x, const Operand& places) const {
  return gather(squeeze(x, 0), starts_ + places);
}

Tensor PackedTexts::attend(const Tensor& queries, const KeysValues& memory,
                           AttentionOptions options) const {
  const auto padded = [&](const Tensor& x) {
    return split_heads(by_text(merge_heads(x)), x.size(1));
  };
  // A causal mask hides the padding anyway.
  if (options.mask == Mask::none) options.key_lengths = lengths;
  const Tensor mixed =
      merge_heads(attention(padded(queries), padded(memory.keys), padded(memory.values), options));
  return gather(reshape(mixed, {mixed.dim(0) * longest(), mixed.dim(2)}),
                owners_ * longest() + positions);
}

Tensor PackedTexts::band(std::int64_t radius) const {
  const Tensor distance = abs(unsqueeze(arange(longest()), 1) - arange(longest()));
  return where(distance <= radius, full({}, 0, DType::f32),
               -std::numeric_limits<double>::infinity());
}

}  // namespace warploom
