// Matmuls with work for a whole GPU, which its widest kernels take. They are too large for the f64
// evaluation, so the CPU, which the rest of the suite checks against that, stands in for it.

#include <cmath>

#include "backends/backend_test.h"

namespace warploom::test {
namespace {

class LargeMatmuls : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (!IsSkipped() && !device().info().name.starts_with("cuda"))
      GTEST_SKIP() << "these sizes are for CUDA's tiles";
  }

  Tensor values(const Shape& shape) {
    const std::string name = "x" + std::to_string(inputs_.size());
    inputs_[name] = random_floats(shape, inputs_.size() + 100);
    return input(name, DType::f32, shape);
  }

  void compare(const Tensor& y, Precision precision, double tolerance) {
    const Graph graph = Graph().output("y", y);
    const Array expected = Executable(graph, Device("cpu"))(inputs_).at("y");
    const CompileOptions options{.precision = precision, .verify_passes = true};
    EXPECT_LE(relative_error(Executable(graph, device(), options)(inputs_).at("y"), expected),
              tolerance)
        << describe(graph, device(), options, CompileStage::fused);
    inputs_.clear();
  }

  NamedArrays inputs_;
};

WARPLOOM_BACKEND_SUITE(LargeMatmuls);

TEST_P(LargeMatmuls, WithEachEpilogueAndRaggedEdges) {
  for (const auto& [m, n] : {std::pair{4100, 2080}, {1500, 1296}, {3001, 777}}) {
    const Tensor hidden = gelu(linear(values({m, 1000}), weight({2400, 1000}), weight({2400})));
    compare(values({m, n}) + linear(hidden, weight({n, 2400})) * values({n}), Precision::f16,
            f16_tolerance);
    const Tensor x = values({m, 1544});
    compare(swiglu(linear(x, weight({n, 1544})), linear(x, weight({n, 1544}))), Precision::bf16,
            bf16_tolerance);
  }
}

TEST_P(LargeMatmuls, InBatchesAndWithScatteredResults) {
  compare(tanh(matmul(values({5, 900, 1024}), swap_axes(values({5, 704, 1024}), 1, 2)) / 32),
          Precision::f16, f16_tolerance);
  const Tensor heads =
      reshape(linear(values({3000, 1024}), weight({1536, 1024})), {2, 1500, 24, 64});
  compare(swap_axes(heads, 1, 2), Precision::f16, f16_tolerance);
}

TEST_P(LargeMatmuls, OfShortSumsAndOfWindowsInTilesOfEachShape) {
  for (const auto& [side, channels] :
       {std::pair{150, 250}, {131, 56}, {30, 72}, {140, 30}, {99, 3}}) {
    const Tensor y = conv(values({2, 40, side, side + 3}), weight({channels, 40, 3, 3}),
                          weight({channels}), {.padding = {1, 1}});
    compare(silu(y) + values(y.shape()), Precision::f16, f16_tolerance);
  }
  const Tensor x = values({3001, 200});
  compare(swiglu(linear(x, weight({1000, 200})), linear(x, weight({1000, 200}))), Precision::bf16,
          bf16_tolerance);
  compare(tanh(matmul(values({7, 333, 72}), swap_axes(values({7, 205, 72}), 1, 2)) / 8),
          Precision::f16, f16_tolerance);
}

TEST_P(LargeMatmuls, OfOneRowByManyQuantisedOnes) {
  const Tensor x = values({1, 256});
  const auto project = [&] { return linear(x, quantise(weight({30001, 256}), DType::q6_k)); };
  compare(swiglu(project(), project()), Precision::bf16, bf16_tolerance);
}

TEST_P(LargeMatmuls, InFp8) {
  // Rounding activations to three bits of mantissa leaves a relative error of 2^-4 / sqrt(6) or so.
  constexpr double fp8_tolerance = 3.5e-2;
  for (const int rows : {70, 2000}) {
    // Rows of very different sizes, far outside FP8's range.
    const Tensor sizes = exp(values({rows, 1}) * 6);
    const Tensor w = quantise(weight({1040, 528}) * 100, DType::fp8);
    compare(linear(values({rows, 528}) * sizes, w) / sizes, Precision::bf16, fp8_tolerance);
  }
}

}  // namespace
}  // namespace warploom::test
