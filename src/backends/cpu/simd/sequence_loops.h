#pragma once

// The inner loops of recurrences. Strides count elements.

#include <array>
#include <cstdint>

#include "warploom/sequence_ops.h"

namespace warploom::cpu {

/// Some columns of one head of an ir::MatrixScan: at most `scan_cols`, unless there is one token.
struct ColumnScan {
  const float* start = nullptr;  ///< [d, e]; null for zeros. It may be `end`.
  float* end = nullptr;
  float* scratch = nullptr;  ///< [d, scan_cols], and at least [2, cols] padded to `scan_cols`.
  std::int64_t tokens = 0, d = 0, e = 0, cols = 0;

  const float *queries = nullptr, *keys = nullptr;
  std::int64_t key_stride = 0;
  const float *log_decay = nullptr, *rate = nullptr;
  std::int64_t heads = 0;  ///< The stride of those two; times `e`, that of the next two.
  const float* values = nullptr;
  float* output = nullptr;
};

/// out[i, j] is the dot product of row i of `x` and row j of `weight`, both dense.
struct RowDots {
  const float *x = nullptr, *weight = nullptr;
  std::int64_t rows = 0, cols = 0, depth = 0;
  float* out = nullptr;
  std::int64_t out_stride = 0;
};

/// `count` units of one row of an ir::Recurrence, for one token. Gates lie `hidden` apart.
struct CellUpdate {
  const float* projected = nullptr;
  const float* recalled = nullptr;  ///< The hidden weight's products.
  const float* extra = nullptr;     ///< An LSTM's peepholes or a GRU's candidate bias, or null.
  const float* old = nullptr;       ///< The hidden state before.
  float* cell = nullptr;
  float* out = nullptr;
  std::int64_t hidden = 0, count = 0;

  std::array<RnnActivation, 3> activations{};
  float clip = 0;
  bool linear_before_reset = true, coupled_gates = false;
};
using CellLoop = void (*)(const CellUpdate&);

struct SequenceLoops {
  std::int64_t scan_cols;
  void (*mamba2_scan)(const ColumnScan&);
  void (*delta_rule)(const ColumnScan&);

  void (*dots)(const RowDots&);
  CellLoop rnn, lstm, gru;
  CellLoop reset;  ///< Gives the hidden state times a GRU's reset gate.
};

/// `target` is one of Highway's target bits.
SequenceLoops sequence_loops(std::int64_t target);

}  // namespace warploom::cpu
