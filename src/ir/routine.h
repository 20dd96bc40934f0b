#pragma once

// Primitives with a loop of their own. Each becomes one RoutineKernel, and so never unrolls. A
// backend without a kernel for one leaves it to the host.

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "ir/element.h"
#include "ir/node.h"
#include "warploom/custom_op.h"
#include "warploom/sequence_ops.h"

namespace warploom::ir {

/// A tensor's elements in row-major order; none for an absent one.
using Numbers = std::vector<Number>;

class Routine : public Op {
 public:
  /// Whether input 0 is a state, and result 0 its next version, written in place.
  virtual bool is_in_place() const { return false; }

  /// Its results where an input has no elements, though a result has some. Kernels never see that.
  virtual std::vector<Tensor> of_empty(Inputs inputs) const;

  /// The meaning of the op, written plainly: its results, for these values of `inputs`.
  virtual std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const = 0;
};

/// The recurrent half of an RNN, LSTM or GRU. All floats are f32, and integers i32.
struct Recurrence final : Routine {
  enum class Cell { plain, lstm, gru };

  enum Operand {
    projected,  ///< [batch, tokens, directions, gates * hidden]: the inputs' share, and biases.
    weight,     ///< [directions, gates * hidden, hidden]
    candidate_bias,  ///< Optional [directions, hidden]: what a GRU's reset gate multiplies too.
    peepholes,       ///< Optional [directions, 3 * hidden].
    initial_hidden,  ///< Optional [directions, batch, hidden].
    initial_cell,    ///< Likewise.
    lengths,         ///< Optional [batch].
  };

  std::string_view name() const override;
  std::string attributes() const override;
  /// The last hidden state, an LSTM's last cell, and the output [batch, tokens, directions,
  /// hidden].
  Types infer(Inputs inputs) const override;
  std::vector<Tensor> of_empty(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const override;

  std::int64_t gates() const { return cell == Cell::plain ? 1 : cell == Cell::gru ? 3 : 4; }
  std::int64_t directions() const { return direction == RnnDirection::both ? 2 : 1; }
  bool is_reversed(std::int64_t index) const {
    return direction == RnnDirection::reverse || index == 1;
  }

  Cell cell = Cell::plain;
  RnnDirection direction = RnnDirection::forward;
  std::array<RnnActivation, 3> activations{};  ///< As in RnnOptions.
  double clip = 0;                             ///< Infinite for none.
  bool linear_before_reset = true;
  bool coupled_gates = false;
};

/// Mamba2's scan and the gated delta rule. Each token turns a head's matrix S [d, e] into
/// D + rate k (v - r)^T, where D is exp(log_decay) S, and r is D^T k for the delta rule and else 0.
/// The output is then S^T q. Columns of S are independent. All floats are f32, and integers i32.
struct MatrixScan final : Routine {
  enum Operand {
    state,      ///< [slots, heads, d, e] in place; else optional, and [batch, heads, d, e].
    queries,    ///< [batch, tokens, groups, d]
    keys,       ///< Likewise.
    values,     ///< [batch, tokens, heads, e]
    log_decay,  ///< [batch, tokens, heads]
    rate,       ///< Likewise.
    lengths,    ///< Optional [batch].
    slots,      ///< Optional [batch].
    resume,     ///< Optional [batch]; 0 starts from zeros.
    starts,  ///< Optional [batch]. The others then have one row, which these and `lengths` divide.
  };

  MatrixScan(bool is_delta_rule, bool in_place)
      : is_delta_rule(is_delta_rule), in_place(in_place) {}

  std::string_view name() const override {
    return is_delta_rule ? "gated_delta_rule" : "mamba2_scan";
  }
  std::string attributes() const override { return in_place ? "in place" : ""; }
  bool is_in_place() const override { return in_place; }
  /// The last state, and the output, which has the shape of the values.
  Types infer(Inputs inputs) const override;
  std::vector<Tensor> of_empty(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& numbers) const override;

  bool is_delta_rule;
  bool in_place;
};

/// The forward transform of each row of f32 or f64 values. Complex [rows, n, 2] gives the same
/// shape, and real [rows, n] gives [rows, n / 2 + 1, 2].
struct Fourier final : Routine {
  std::string_view name() const override { return "fft"; }
  Types infer(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const override;
};

struct Custom final : Routine {
  Custom(std::string label, std::vector<TensorType> input_types,
         std::vector<TensorType> output_types, CustomKernel kernel)
      : label(std::move(label)),
        input_types(std::move(input_types)),
        output_types(std::move(output_types)),
        kernel(std::move(kernel)) {}

  std::string_view name() const override { return label; }
  std::string identity() const override;
  Types infer(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const override;

  std::string label;
  std::vector<TensorType> input_types, output_types;
  CustomKernel kernel;
};

// ---- Pieces of their rules ----

/// `x` as f32 or f64, or absent if it is.
Tensor as_floats(std::string_view op, const Tensor& x);
/// The same, for an op that has no f64 form.
Tensor as_f32(std::string_view op, const Tensor& x);
/// `x` as i32, in such a way that what was out of any range stays so; or absent if it is.
Tensor as_indices(std::string_view op, const Tensor& x);

/// `x` must be absent, or have this type.
void require_optional(const Tensor& x, std::string_view role, const TensorSpec& type);

/// Entry `row` of `given`, which must be in [0, most]; `otherwise` if there are none.
std::int64_t bounded_entry(const Numbers& given, std::int64_t row, std::int64_t most,
                           std::int64_t otherwise);

}  // namespace warploom::ir
