#include "models/decoder/shortlist.h"

#include <limits>

#include "base/arithmetic.h"
#include "warploom/ops.h"

namespace warploom::decoder {
namespace {

constexpr double largest = std::numeric_limits<float>::max();

/// The places of the `count` largest of values [rows, n], in order; of equals, the earlier first.
/// Comparing every pair is more arithmetic than a sort, but all of it runs side by side.
Tensor places_of_largest(const Tensor& values, std::int64_t count) {
  const Tensor places = arange(values.size(1), DType::f32);
  const Tensor own = unsqueeze(values, 2), other = unsqueeze(values, 1);
  const Tensor is_ahead =
      logical_or(other > own, logical_and(equal(other, own), places < unsqueeze(places, 1)));
  const Tensor ranks = sum(cast(is_ahead, DType::f32), {2});
  const Tensor wanted = unsqueeze(arange(count, DType::f32), 1);
  return sum(where(equal(unsqueeze(ranks, 1), wanted), places, 0), {2});
}

}  // namespace

TokenId Candidates::token_at(std::int32_t index) const {
  if (blocks.empty()) return index;
  return blocks[index / Shortlist::block_size] * Shortlist::block_size +
         index % Shortlist::block_size;
}

Graph Shortlist::graph(const Shape& shape) {
  const std::int64_t rows = shape.front(), vocabulary = shape.back();
  Tensor logits = input("logits", DType::f32, shape);
  if (const std::int64_t missing = round_up(vocabulary, block_size) - vocabulary; missing > 0) {
    logits = pad(logits, -1, 0, missing, -largest);
  }
  logits = reshape(logits, {rows, -1, block_size});
  const Tensor peaks = max(where(abs(logits) <= largest, logits, largest), {2});
  const Tensor best = places_of_largest(peaks, blocks);
  // In the vocabulary's order, ties fall as they do in the whole row.
  const Tensor order = cast(places_of_largest(-best, blocks), DType::i32);
  const Tensor chosen = cast(take_along(best, order, 1), DType::i32);
  return Graph()
      .output("blocks", chosen)
      .output("shortlist", take_along(logits, unsqueeze(chosen, 2), 1));
}

Shortlist::Shortlist(const Executable& reducer, const Buffer& logits)
    : context_(reducer),
      logits_(logits.type().shape.front() * blocks * block_size),
      blocks_(logits.type().shape.front() * blocks) {
  context_.bind("logits", logits);
}

void Shortlist::fetch() {
  context_.run();
  context_.read("shortlist", std::span(logits_));
  context_.read("blocks", std::span(blocks_));
}

Candidates Shortlist::row(std::size_t index) {
  constexpr std::size_t width = std::size_t{blocks} * block_size;
  return {std::span(logits_).subspan(index * width, width),
          std::span(blocks_).subspan(index * blocks, blocks)};
}

}  // namespace warploom::decoder
