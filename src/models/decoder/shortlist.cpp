#include "models/decoder/shortlist.h"

#include <limits>

#include "base/arithmetic.h"
#include "warploom/ops/sorting.h"

namespace warploom::decoder {
namespace {

constexpr double largest = std::numeric_limits<float>::max();

}  // namespace

TokenId Candidates::token_at(std::int32_t index) const {
  if (blocks.empty()) return index;
  return blocks[index / Shortlist::block_size] * Shortlist::block_size +
         index % Shortlist::block_size;
}

Graph Shortlist::graph(const Dim& rows, std::int64_t vocabulary) {
  Tensor logits = input("logits", DType::f32, {rows, 1, vocabulary});
  if (const std::int64_t missing = round_up(vocabulary, block_size) - vocabulary; missing > 0) {
    logits = pad(logits, -1, 0, missing, -largest);
  }
  logits = reshape(logits, {rows, -1, block_size});
  const Tensor peaks = max(where(abs(logits) <= largest, logits, largest), {2});
  // In the vocabulary's order, ties fall as they do in the whole row.
  const Tensor chosen = sort(cast(top_k(peaks, blocks).indices, DType::i32));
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
