#pragma once

// The inner loops of attention on 16-bit integers. A word holds two codes that are neighbours along
// the depth of a product, and takes the place of one float.

#include <cstdint>

namespace warploom::cpu {

struct PendingLines;

/// Dense floats that are rounded in place. An element is then its code times the scale of its row
/// or column, which is not finite if any element there was not.
struct WordRounding {
  float* values = nullptr;
  std::int64_t rows = 0;
  std::int64_t cols = 0;  ///< Whole vectors.
  float* scales = nullptr;
};

/// One step of the online softmax with both of its products, for a panel of queries.
struct WordBlock {
  const float* queries = nullptr;  ///< [key_features, panel_cols], rounded by columns.
  const float* query_scales = nullptr;
  const float* keys = nullptr;  ///< [key_count, key_features], rounded by rows.
  const float* key_scales = nullptr;
  const float* values = nullptr;  ///< [key_count, value_features], rounded by columns.
  const float* value_scales = nullptr;
  std::int64_t key_count = 0;
  std::int64_t key_features = 0;
  std::int64_t value_features = 0;

  float* scores = nullptr;  ///< Room for [key_count, panel_cols].
  float* peaks = nullptr;   ///< These three are as in PanelSoftmax, but the peaks are powers of 2.
  float* totals = nullptr;
  float* sums = nullptr;
  PendingLines* upcoming = nullptr;
};

/// All are null on a target that has no products of 16-bit integers.
struct WordAttentionLoops {
  std::int64_t lanes = 0;
  /// Pairs the neighbours in each row, which keeps its place.
  void (*round_rows)(const WordRounding&) = nullptr;
  /// Pairs neighbouring rows, which leaves half as many.
  void (*round_columns)(const WordRounding&) = nullptr;
  void (*attend)(const WordBlock&) = nullptr;
};

/// `target` is one of Highway's target bits. For `vnni`, the CPU must have it for those vectors.
WordAttentionLoops word_attention_loops(std::int64_t target, bool vnni);

}  // namespace warploom::cpu
