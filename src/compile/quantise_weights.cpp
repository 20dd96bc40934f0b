#include "base/fail.h"
#include "compile/passes.h"
#include "compile/weight_analysis.h"
#include "ir/composites.h"
#include "ir/rewrite.h"

namespace warploom::compile {

Graph quantise_weights(const Graph& graph, DType dtype) {
  if (!is_quantised(dtype)) reject("quantize: {} is not a quantised type", to_string(dtype));
  // Smaller matrices save nothing, and are often the ones that need their precision.
  constexpr std::int64_t least_rows = 32;
  const WeightAnalysis analysis(graph);
  return ir::rewrite(graph, [&](const Tensor& original, const Tensor& x) {
    const bool is_linear =
        ir::op_of<ir::Linear>(x) != nullptr || ir::op_of<ir::GatherLinear>(x) != nullptr;
    if (!is_linear || x.dtype() == DType::f64) return x;
    const Tensor& weight = ir::input_of(x, 1);
    if (!analysis.is_weight(ir::input_of(original, 1)) ||
        is_quantised(ir::factor_weight(weight).packed_as) || weight.size(-2) < least_rows) {
      return x;
    }
    // Rows that are no whole number of this type's blocks may still be so of the smallest.
    for (const DType each : {dtype, DType::q8_0}) {
      if (weight.size(-1) % block_of(each).elements != 0) continue;
      return cast(ir::with_inputs(x, {ir::input_of(x), quantise(weight, each), ir::input_of(x, 2)}),
                  x.dtype());
    }
    return x;
  });
}

}  // namespace warploom::compile
