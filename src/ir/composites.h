#pragma once

// The composites that the compiler looks for. The others are private to their files in ops/.

#include "ir/node.h"
#include "warploom/ops.h"

namespace warploom::ir {

/// Weights [..., out, in] as `values`, each row times an optional `row_scales` [..., out].
struct FactoredWeight {
  Tensor values;
  Tensor row_scales;
  DType packed_as = DType::f32;  ///< The quantised type of the values, if they have one.
};

/// FP8 and NVFP4 weights come with a scale. Applied to the product instead, it leaves them packed.
FactoredWeight factor_weight(const Tensor& weight);

/// Weights [..., out, in] whose columns are stored in another order, and perhaps among columns of
/// zeros. A linear reorders its input instead, which leaves them packed.
struct Reordered final : Composite {
  /// [..., out, stored]; then as i32, the input that each stored column meets, [..., stored], and
  /// where each input's column is stored, [..., in].
  enum Operand { stored, sources, places };

  std::string_view name() const override { return "reordered"; }
  Types infer(Inputs inputs) const override;
  std::vector<Tensor> decompose(Inputs inputs) const override;
};

/// The rows of all, in the shape `rows` + [in]. What factor_weight finds in each, it finds in that.
Tensor stack_weights(const std::vector<Tensor>& weights, const Dims& rows);

/// Inputs: x, weight, and an optional bias.
struct Linear final : Composite {
  std::string_view name() const override { return "linear"; }
  Types infer(Inputs inputs) const override;
  std::vector<Tensor> decompose(Inputs inputs) const override;
};

/// Inputs: x [batch, m, in], weights [count, out, in], and i32 choices [batch] that are in range.
struct GatherLinear final : Composite {
  std::string_view name() const override { return "gather_linear"; }
  Types infer(Inputs inputs) const override;
  std::vector<Tensor> decompose(Inputs inputs) const override;
};

/// Inputs: gate and up.
struct Swiglu final : Composite {
  std::string_view name() const override { return "swiglu"; }
  Types infer(Inputs inputs) const override;
  std::vector<Tensor> decompose(Inputs inputs) const override;
};

/// The result has the type of the queries.
struct Attention final : Composite {
  /// All but the first three are optional: f32 or f64 bias of rank 4, whose axes may have size 1;
  /// i32 lengths [batch]; i32 slots [batch, 1] or [batch, keys]; and the rest as in
  /// AttentionOptions.
  enum Operand {
    queries,
    keys,
    values,
    bias,
    key_lengths,
    slots,
    pages,
    query_starts,
    key_scales,
    value_scales,
    sinks
  };

  Attention(Mask mask, std::int64_t window, double scale)
      : mask(mask), window(window), scale(scale) {}
  std::string_view name() const override { return "attention"; }
  std::string attributes() const override;
  Types infer(Inputs inputs) const override;
  std::vector<Tensor> decompose(Inputs inputs) const override;

  Mask mask;
  std::int64_t window;
  double scale;
};

}  // namespace warploom::ir
