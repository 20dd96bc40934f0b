#include "compile/precision.h"

#include <unordered_set>

#include "compile/passes.h"
#include "compile/weight_analysis.h"
#include "ir/composites.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"

namespace warploom::compile {
namespace {

using namespace ir;

// With fewer rows a matmul waits for its weights, and gains nothing from coarser activations.
constexpr std::int64_t min_fp8_rows = 64;

/// FP8 weights that merely came with a checkpoint keep precise activations.
bool is_quantised_to_fp8(Tensor weight) {
  while (op_of<Quantise>(weight) == nullptr && !weight.node().inputs.empty()) {
    weight = Tensor(input_of(weight));
  }
  return op_of<Quantise>(weight) != nullptr && weight.dtype() == DType::fp8;
}

/// Each row of `x` is scaled to fill FP8's range, and its products are scaled back.
Tensor fp8_product(const Tensor& x, const Tensor& weight) {
  constexpr double largest_fp8 = 448;
  const Tensor values = cast(x, DType::f32);
  const Tensor scale = maximum(max(abs(values), {-1}, true), 1e-20) * (1 / largest_fp8);
  const Tensor codes = make<Elementwise>({values * (1 / scale)}, ScalarOp::cast, DType::fp8);
  return make<Dot>({codes, weight}) * scale;
}

class PrecisionRule {
 public:
  PrecisionRule(const Graph& graph, DType operand_type, bool allows_fp8, const Target& target)
      : analysis_(graph),
        target_(target),
        operand_type_(operand_type),
        mixes_(target.mixes_operand_types()),
        uses_bytes_(target.multiplies_bytes()),
        uses_fp8_(allows_fp8 && target.multiplies_fp8() && operand_type != DType::f32) {
    if (target.packs_weights()) return;  // A narrowed table would be held beside the packed one.
    for (const Tensor& value : topological_order(roots_of(graph))) {
      if (op_of<Dot>(value) == nullptr) continue;
      const Tensor base = base_of(as_stored(input_of(value, 1)));
      if (op_of<Constant>(base) != nullptr) matmul_weights_.insert(&base.node());
    }
  }

  Tensor operator()(const Tensor& original, const Tensor& x) const {
    std::vector<Tensor> inputs = x.node().inputs;
    if (op_of<Dot>(x) != nullptr && is_float(inputs[0].dtype()) && is_on_host(inputs[1])) {
      // The CPU computes in f32, from operands of any type.
      const bool is_packed = is_widening(inputs[1]) && is_whole_blocks(input_of(inputs[1]));
      inputs[0] = as_stored(inputs[0]);
      inputs[1] = is_packed ? input_of(input_of(x, 1)) : as_stored(inputs[1]);
    } else if (op_of<Dot>(x) != nullptr && is_widening(inputs[1]) &&
               is_whole_blocks(input_of(inputs[1]))) {
      inputs[0] = operand(inputs[0]);
      inputs[1] = input_of(input_of(x, 1));
      if (uses_fp8_ && inputs.size() == 2 && is_quantised_to_fp8(inputs[1]) &&
          x.dim(1) >= min_fp8_rows && !analysis_.is_fixed(original)) {
        return fp8_product(inputs[0], inputs[1]);
      }
    } else if (op_of<Dot>(x) != nullptr && is_integer(inputs[0].dtype())) {
      for (Tensor& input : inputs) input = uses_bytes_ ? input : cast(input, DType::f32);
    } else if (op_of<Dot>(x) != nullptr) {
      const std::span operands = std::span(inputs).first(2);
      for (Tensor& input : operands) input = operand(input);
      if (!mixes_ && inputs[0].dtype() != inputs[1].dtype()) {
        for (Tensor& input : operands) input = cast(input, DType::f32);
      }
    } else if (op_of<Attention>(x) != nullptr) {
      for (Tensor& input : std::span(inputs).first(3)) {
        // Converting a whole cache at every step would cost more than the attention itself.
        const Tensor stored = as_stored(input);
        const bool stays = is_state_version(base_of(stored)) || stored.dtype() == DType::i8;
        input = stays ? stored : operand(input);
      }
      // The result has the type of the queries, so at f32 precision they must not be narrower.
      if (operand_type_ == DType::f32) inputs[0] = input_of(x);
    } else if (op_of<Take>(x) != nullptr &&
               matmul_weights_.contains(&base_of(input_of(original)).node()) &&
               !is_on_host(inputs[0])) {
      // A tied embedding reads the matmul's copy, instead of keeping a second one on the device.
      inputs[0] = operand(inputs[0]);
    }
    return cast(with_inputs(x, std::move(inputs)), x.dtype());
  }

 private:
  bool is_on_host(const Tensor& x) const { return target_.residence_of(x) == Residence::host; }

  Tensor operand(const Tensor& x) const {
    return operand_type_ == DType::f32 ? as_stored(x) : cast(x, operand_type_);
  }

  WeightAnalysis analysis_;
  const Target& target_;
  DType operand_type_;
  bool mixes_;
  bool uses_bytes_;
  bool uses_fp8_;
  std::unordered_set<const Node*> matmul_weights_;
};

}  // namespace

Tensor base_of(Tensor x) {
  while (op_of<ViewOp>(x) != nullptr) x = Tensor(input_of(x));
  return x;
}

Tensor as_stored(const Tensor& x) {
  return is_widening(x) && is_float(input_of(x).dtype()) ? input_of(x) : x;
}

Tensor through_memory(const Tensor& product, DType operand_type) {
  return product.dtype() == DType::f32 ? cast(cast(product, operand_type), DType::f32) : product;
}

Graph apply_precision(const Graph& graph, DType operand_type, bool allows_fp8,
                      const Target& target) {
  return rewrite(graph, PrecisionRule(graph, operand_type, allows_fp8, target));
}

}  // namespace warploom::compile
