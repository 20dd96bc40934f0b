#pragma once

// ONNX Runtime's block-quantised matrices, rearranged as Warploom's quantised types.

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "warploom/array.h"

namespace warploom::onnx {

struct BlockLayout {
  std::int64_t rows, cols, block_size;
  int bits;
};

/// Each row of the codes and of the zero points starts on a byte, and fills it from the lowest
/// bits.
struct BlockMatrix {
  Array codes, scales;
  std::optional<Array> zero_points;
  BlockLayout layout;
};

/// Our types have f16 scales. A second matrix, times this, holds the next 11 bits of an f32 one.
constexpr double second_term_factor = 0x1p-11;

/// Makes each matrix once, so that all the graphs of a model share it. Thread-safe.
class PackedWeights {
 public:
  /// One matrix if f16 holds the scales, or if `may_round` them, and otherwise two. None if no
  /// quantised type has the layout.
  std::vector<Array> terms_of(const BlockMatrix& matrix, bool may_round);

 private:
  struct Entry {
    BlockMatrix source;  ///< Keeps the addresses in the key from being used again.
    std::vector<Array> terms;
  };

  std::mutex mutex_;
  std::map<std::string, Entry> made_;
};

}  // namespace warploom::onnx
