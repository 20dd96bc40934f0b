#pragma once

// Recurrences and Fourier transforms. Each runs as one step, however long the sequence is. They
// compute in f32, and their results are f32. See docs/reference/sequences.md.

#include <cstdint>
#include <optional>
#include <vector>

#include "warploom/graph.h"

namespace warploom {

// ---- RNN, LSTM and GRU ----

/// Gates are stacked in PyTorch's order: input, forget, cell and output for an LSTM; reset, update
/// and candidate for a GRU. With two directions, the forward one comes first.
struct RnnWeights {
  Tensor input;        ///< [directions, gates * hidden, features]
  Tensor hidden;       ///< [directions, gates * hidden, hidden]
  Tensor input_bias;   ///< [directions, gates * hidden], or absent.
  Tensor hidden_bias;  ///< Likewise.

  /// LSTM: [directions, 3 * hidden], for the input, forget and output gates; or absent.
  Tensor peepholes;
};

enum class RnnDirection { forward, reverse, both };
enum class RnnActivation { sigmoid, tanh, relu };

struct RnnOptions {
  RnnDirection direction = RnnDirection::forward;

  Tensor initial_hidden;  ///< [directions, batch, hidden]; zeros if absent.
  Tensor initial_cell;    ///< LSTM; likewise.

  /// Integers [batch]: how many leading tokens each row has. The rest give zeros and leave the
  /// state alone, and the reverse direction starts at a row's own last token.
  Tensor lengths;

  /// Empty for the usual ones. RNN: {tanh}. GRU: {sigmoid, tanh}, of the gates and the candidate.
  /// LSTM: {sigmoid, tanh, tanh}, the last being of the cell on its way out.
  std::vector<RnnActivation> activations;
  std::optional<double> clip;  ///< Bounds what gates and candidates are activated on.

  /// GRU: the reset gate multiplies the hidden state's projection, as in PyTorch. If false, it
  /// multiplies the hidden state before that, as in ONNX by default.
  bool linear_before_reset = true;
  bool coupled_gates = false;  ///< LSTM: the forget gate is 1 minus the input gate.
};

struct RnnResult {
  Tensor output;  ///< [batch, tokens, directions * hidden]
  Tensor hidden;  ///< [directions, batch, hidden], after the last token.
  Tensor cell;    ///< LSTM; likewise.
};

/// One layer, over x [batch, tokens, features].
RnnResult rnn(const Tensor& x, const RnnWeights& weights, const RnnOptions& options = {});
RnnResult lstm(const Tensor& x, const RnnWeights& weights, const RnnOptions& options = {});
RnnResult gru(const Tensor& x, const RnnWeights& weights, const RnnOptions& options = {});

// ---- Scans with a matrix for each head ----

struct ScanOptions {
  /// Where the matrices start. Absent: at zero. A value [batch, heads, d, e]: there. An f32 state
  /// [slots, heads, d, e]: there, and it is updated in place as by cache_write.
  Tensor state;

  /// Integers [batch]: how many leading tokens each row has. The rest give zeros and change
  /// nothing, so a row of length 0 leaves its slot as it was.
  Tensor lengths;

  /// These two are only for a state. Integers [batch]: each row's slot, no two the same; without
  /// them, row i has slot i. Booleans [batch]: false starts a row at zero, whatever its slot held.
  Tensor slots, resume;

  /// For a ragged batch on a state, whose operands have one row that holds the tokens of all.
  /// Integers [batch]: where each row's `lengths` tokens start. Every token must belong to one row.
  Tensor starts;
};

struct ScanResult {
  Tensor output;  ///< [batch, tokens, heads, e]
  Tensor state;   ///< After the last token. If it is a state's next version, see Graph::update.
};

/// For each token and head, S = exp(dt a) S + dt b x^T, and the output is S^T c.
/// x is [batch, tokens, heads, e], dt [batch, tokens, heads] and a [heads]. b and c are [batch,
/// tokens, groups, d], and consecutive heads share a group.
ScanResult mamba2_scan(const Tensor& x, const Tensor& dt, const Tensor& a, const Tensor& b,
                       const Tensor& c, const ScanOptions& options = {});

/// For each token and head, S = exp(log_decay) S, then S += beta k (v - S^T k)^T, and the output is
/// S^T q. Queries and keys are [batch, tokens, groups, d], values [batch, tokens, heads, e], and
/// the others [batch, tokens, heads]. Nothing is normalised or scaled.
ScanResult gated_delta_rule(const Tensor& queries, const Tensor& keys, const Tensor& values,
                            const Tensor& log_decay, const Tensor& beta,
                            const ScanOptions& options = {});

// ---- Fourier transforms ----
// A complex tensor has one more axis, the last, for the real and imaginary parts. Any length n
// takes time in proportion to n log n. The inverses divide by n.

Tensor fft(const Tensor& complex, int axis = -2);
Tensor ifft(const Tensor& complex, int axis = -2);

/// The n / 2 + 1 bins that determine the rest.
Tensor rfft(const Tensor& real, int axis = -1);
/// `length` real values, from their length / 2 + 1 bins.
Tensor irfft(const Tensor& complex, const Dim& length, int axis = -2);

struct StftOptions {
  bool centred = false;   ///< Pads the signal by reflection, with half a window on each side.
  bool one_sided = true;  ///< As rfft; if false, there is a bin for each element of the window.
};

/// A real signal [..., samples] gives [..., frames, bins, 2]. Frames start `hop` samples apart, and
/// are multiplied by `window`, which has one axis.
Tensor stft(const Tensor& signal, const Tensor& window, std::int64_t hop,
            const StftOptions& options = {});

}  // namespace warploom
