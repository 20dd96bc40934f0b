// Matmuls whose weights are chosen at run time, as those of experts are.

#include "warploom/ops/indexed_matmul.h"

#include "backends/backend_test.h"
#include "ir/composites.h"

namespace warploom::test {
namespace {

/// For two matmuls in a row, each of which rounds its activations to 8 bits.
constexpr double packed_experts_tolerance = 2e-2;

class IndexedMatmuls : public BackendTest {
 protected:
  /// Each token goes through two experts' gated MLPs. The last expert is never chosen.
  Tensor experts(std::int64_t tokens, const Tensor& gate_up, const Tensor& down) {
    const std::int64_t count = down.size(0), hidden = down.size(2);
    const Tensor choices = integers({tokens, 2}, 0, static_cast<int>(count) - 2);
    const Tensor both = gather_linear(floats({tokens, 1, 1, down.size(1)}), gate_up, choices);
    const Tensor gated = silu(slice(both, -1, 0, hidden)) * slice(both, -1, hidden, 2 * hidden);
    return gather_linear(gated, down, choices) + unsqueeze(gather(biases(down), choices), -2);
  }

  Tensor biases(const Tensor& weights) { return weight({weights.size(0), weights.size(1)}); }
};
WARPLOOM_BACKEND_SUITE(IndexedMatmuls);

TEST_P(IndexedMatmuls, OfOneTokenAFewAndMany) {
  const Tensor gate_up = weight({5, 2 * 19, 37}), down = weight({5, 37, 19}, DType::bf16);
  for (const std::int64_t tokens : {1, 7, 150}) check(experts(tokens, gate_up, down));
  check_half(experts(40, weight({3, 64, 48}), weight({3, 48, 32})));
}

TEST_P(IndexedMatmuls, OfQuantisedWeights) {
  const Tensor gate_up = quantise(weight({4, 2 * 32, 256}), DType::q4_k);
  const Tensor down = quantise(weight({4, 256, 32}), DType::mxfp4);
  for (const std::int64_t tokens : {1, 130}) {
    check(Graph().output("y", experts(tokens, gate_up, down)), CompileOptions::profile("decode"),
          packed_experts_tolerance);
  }
}

TEST_P(IndexedMatmuls, OfEachKindOfWeightsInSixteenBits) {
  if (device().info().emulated) GTEST_SKIP() << "these shapes are for a GPU's kernels";
  for (const DType type : {DType::bf16, DType::q4_k, DType::mxfp4, DType::fp8}) {
    SCOPED_TRACE(to_string(type));
    const std::int64_t width = type == DType::q4_k ? 256 : 320;
    const Tensor stack =
        is_quantised(type) ? quantise(weight({7, 74, width}), type) : weight({7, 74, width}, type);
    Graph graph;
    for (const std::int64_t tokens : {1, 3, 20, 170}) {
      const Tensor both =
          gather_linear(floats({tokens, 1, 1, width}), stack, integers({tokens, 2}, 1, 6));
      graph.output(std::to_string(tokens), tanh(slice(both, -1, 0, 37)) * slice(both, -1, 37, 74));
    }
    graph.output("pairs", gather_linear(floats({3, 2, width}), stack, integers({3}, 0, 6)));
    graph.output("uneven", gather_linear(floats({30, 3, width}), stack, integers({30}, 5, 6)));
    const Precision precision = type == DType::q4_k ? Precision::f16 : Precision::bf16;
    check(graph, {.precision = precision}, packed_experts_tolerance);
    if (type == DType::mxfp4) check(graph, {.precision = Precision::f16}, packed_experts_tolerance);
  }
}

TEST_P(IndexedMatmuls, AmongThousandsOfMatrices) {
  check(gather_linear(floats({40, 1, 4}), weight({9000, 2, 4}), integers({40}, 8990, 8999)));
}

TEST_P(IndexedMatmuls, OfWeightsThatWereStoredApartWithScales) {
  std::vector<Tensor> each;
  for (const double scale : {0.5, 2.0, 3.0}) {
    each.push_back(quantise(weight({20, 32}), DType::fp8) * scale);
  }
  const Tensor stacked = ir::stack_weights(each, {3, 20});
  EXPECT_EQ(ir::factor_weight(stacked).packed_as, DType::fp8);
  check(gather_linear(floats({6, 1, 32}), stacked, integers({6}, 0, 2)));
}

TEST_P(IndexedMatmuls, EveryRowMayChooseAlike) {
  check(gather_linear(floats({70, 1, 24}), weight({4, 9, 24}), integers({70}, 3, 3)));
}

TEST_P(IndexedMatmuls, OfSeveralRowsEachAndOfWeightsThatAreInputs) {
  const Tensor x = swap_axes(floats({6, 24, 29}), 1, 2), choices = integers({6}, 0, 2);
  check({gather_linear(x, weight({3, 17, 24}), choices),
         gather_linear(x, swap_axes(floats({3, 24, 17}), 1, 2), choices)});
}

TEST_P(IndexedMatmuls, AChoiceOutOfRangeIsAnError) {
  for (const std::int64_t rows : {2, 40}) {
    EXPECT_THAT(run_error(gather_linear(floats({rows, 1, 8}), weight({3, 5, 8}),
                                        integers({rows}, 3, 1000))),
                testing::HasSubstr("out of range"));
  }
}

}  // namespace
}  // namespace warploom::test
