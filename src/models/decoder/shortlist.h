#pragma once

#include <span>
#include <vector>

#include "warploom/executable.h"
#include "warploom/tokenizer.h"

namespace warploom::decoder {

/// One row's logits: all of them, or those of some blocks of the vocabulary, in order.
struct Candidates {
  std::span<float> logits;
  std::span<const std::int32_t> blocks;  ///< Empty if none is left out.

  TokenId token_at(std::int32_t index) const;
};

/// Cuts rows of logits down on their device, so that little is copied and scanned on the host. The
/// k likeliest tokens lie in the k blocks whose peaks are highest, so nothing is approximated.
class Shortlist {
 public:
  static constexpr int block_size = 128;
  static constexpr int blocks = 64;  ///< So this is the largest top-k that it serves.

  static bool pays_for(std::int64_t vocabulary) { return vocabulary >= 4 * blocks * block_size; }

  /// For f32 logits [rows, 1, vocabulary]. If a row has any that is not finite, so has
  /// its shortlist.
  static Graph graph(const Dim& rows, std::int64_t vocabulary);

  /// `reducer` is that graph, compiled.
  Shortlist(const Executable& reducer, const Buffer& logits);

  void fetch();
  Candidates row(std::size_t index);

 private:
  Context context_;
  std::vector<float> logits_;
  std::vector<std::int32_t> blocks_;
};

}  // namespace warploom::decoder
