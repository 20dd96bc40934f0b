#include <random>

#include "backends/backend_test.h"
#include "backends/random_blocks.h"
#include "warploom/ops/indexed_matmul.h"

namespace warploom::test {
namespace {

/// Activations are rounded to 8 bits for integer dots.
constexpr double packed_tolerance = 1e-2;

class Quantised : public BackendTest {
 protected:
  Tensor unscaled(const Shape& shape, DType dtype) {
    return constant(random_blocks(shape, dtype, generator_));
  }

  Tensor packed(const Shape& shape, DType dtype) {
    const Tensor values = unscaled(shape, dtype);
    return largest_of(dtype) > 0.5F ? values * (0.5 / largest_of(dtype)) : values;
  }

  /// Vulkan has one decoder for all its shaders, and each of them takes long to compile.
  bool repeats_shaders(DType dtype) const {
    return GetParam() == "vulkan" && dtype >= DType::iq1_s;
  }

  void check_packed(const Tensor& y, Precision precision = Precision::automatic) {
    check(Graph().output("y", y), CompileOptions::profile("decode", precision), packed_tolerance);
  }

 private:
  std::mt19937 generator_{1};
};
WARPLOOM_BACKEND_SUITE(Quantised);

TEST_P(Quantised, RegionsReadEveryFormatExactly) {
  for (const DType dtype : quantised_types()) {
    SCOPED_TRACE(to_string(dtype));
    const Tensor table = packed({6, 512}, dtype);
    check(gather(table, ints({5, 0, 3})) + floats({512}));
    check(swap_axes(slice(table, 1, 3, 300, 2), 0, 1) * floats({6}));
  }
}

TEST_P(Quantised, LookupsInAMatmulsWeightAreExact) {
  for (const DType dtype : quantised_types()) {
    if (repeats_shaders(dtype)) continue;
    SCOPED_TRACE(to_string(dtype));
    const Tensor table = unscaled({70, 512}, dtype),
                 rows = gather(table, ints({69, 0, 31, 32, 33}));
    // Zeros have no rounding error, so the product needs no wider tolerance than the rows.
    const Tensor product = linear(given(Array(Shape{2, 512}, std::vector(1024, 0.F))), table);
    check({product + 1, rows + floats({512}), slice(rows, 1, 3, 300) * 2,
           slice(rows, 1, 1, 512, 7) * 2});
  }
}

TEST_P(Quantised, LinearOfEveryFormat) {
  for (const DType dtype : quantised_types()) {
    SCOPED_TRACE(to_string(dtype));
    const Tensor weights = packed({75, 768}, dtype);
    for (const std::int64_t rows : {1, 5, 40}) {
      if (rows != 5 && repeats_shaders(dtype)) continue;
      check_packed(linear(floats({rows, 768}), weights, weight({75})));
    }
  }
}

// Of those that are only read, one for each way in which a backend holds or multiplies them.
TEST_P(Quantised, ExpertsAndGatesOfTypesThatAreOnlyRead) {
  for (const DType dtype : {DType::iq2_xs, DType::tq1_0, DType::int4_g128, DType::fp8_g128}) {
    SCOPED_TRACE(to_string(dtype));
    const Tensor experts = packed({3, 37, 256}, dtype), x = floats({2, 256});
    for (const std::int64_t rows : {2, 70}) {
      check_packed(gather_linear(floats({rows, 1, 256}), experts, integers({rows}, 0, 2)));
    }
    // Compilers differ in the order of arguments, and so would the draws.
    const Tensor up = packed({37, 256}, dtype), gate = packed({37, 256}, dtype);
    check_packed(swiglu(linear(x, gate), linear(x, up)));
  }
}

// k is whole blocks of 256 or not, and enough for a GPU to split it.
TEST_P(Quantised, ManyRowsAreDecodedInsideTheMatmul) {
  if (GetParam() != "cuda") GTEST_SKIP() << "these shapes are for CUDA's kernel";
  for (const Precision precision : {Precision::f16, Precision::bf16}) {
    const Tensor x = floats({precision == Precision::f16 ? 300 : 19, 1280}),
                 narrow = floats({70, 448});
    const auto gated = [&](DType dtype) {
      return swiglu(linear(x, packed({44, 1280}, dtype)), linear(x, packed({44, 1280}, dtype)));
    };
    check_packed(concat({gated(DType::q4_k), gated(DType::q6_k)}, 1), precision);
    check_packed(narrow + linear(narrow, packed({448, 448}, DType::q5_0)), precision);
    check_packed(linear(narrow, packed({301, 448}, DType::q8_0)), precision);
  }
  const Tensor x = floats({24, 2048});
  check_half(x + linear(x, weight({2048, 2048})));
}

TEST_P(Quantised, OneNormBeforeWeightsOfTwoTypes) {
  const Tensor x = rms_norm(floats({3, 1024}), weight({1024}), 1e-6);
  check_packed(concat(
      {linear(x, packed({30, 1024}, DType::q4_k)), linear(x, packed({9, 1024}, DType::q6_k))}, 1));
}

TEST_P(Quantised, RowsOfOneBlockAndOfMany) {
  check_packed(linear(floats({3, 32}), packed({130, 32}, DType::q4_0)));
  check_packed(linear(floats({12, 16}), packed({33, 16}, DType::fp8)));
  check_packed(linear(floats({2, 24000}), packed({24, 24000}, DType::q8_0)));
  check_packed(linear(floats({1, 256}), packed({4300, 256}, DType::q6_k)));
}

TEST_P(Quantised, EveryPrecision) {
  for (const Precision precision : {Precision::f32, Precision::f16, Precision::bf16}) {
    for (const std::int64_t rows : {2, 30}) {
      check_packed(linear(floats({rows, 256}), packed({64, 256}, DType::q5_k)), precision);
    }
  }
}

TEST_P(Quantised, GatesNormsAndResiduals) {
  for (const std::int64_t rows : {1, 20}) {
    const Tensor x = floats({rows, 256}), h = rms_norm(x, {}, 1e-6) * 0.2;
    const auto gated = [&](DType dtype, std::int64_t width) {
      return swiglu(linear(h, packed({width, 256}, dtype)), linear(h, packed({width, 256}, dtype)));
    };
    check_packed(gated(DType::q8_0, 72) + 1);
    check_packed(gated(DType::q6_k, 37) + 1);
    check_packed(gated(DType::nvfp4, 40) + 1);
    check_packed(x + linear(h, packed({256, 256}, DType::q4_k)));
  }
}

TEST_P(Quantised, FormatsMixInOneLayer) {
  const Tensor x = floats({2, 256});
  check_packed(
      concat({linear(x, packed({48, 256}, DType::q4_k)), linear(x, packed({16, 256}, DType::q4_k)),
              linear(x, packed({16, 256}, DType::q6_k)), linear(x, weight({8, 256}))},
             1));
}

TEST_P(Quantised, WeightsStayPackedAndOnTheDevice) {
  for (const DType dtype : quantised_types()) {
    const Tensor x = floats({1, 1024});
    const Tensor y = linear(x, packed({256, 1024}, dtype)) * linear(x, packed({256, 1024}, dtype));
    const Executable executable(Graph().output("y", y), device(), {.strict = true});
    EXPECT_LE(executable.memory().weights, (TensorType{dtype, {512, 1024}}.bytes() * 1.1))
        << to_string(dtype);
  }
}

TEST_P(Quantised, OtherUsesAreDecodedOnce) {
  const Tensor weights = packed({32, 64}, DType::q4_1);
  check_packed(matmul(floats({3, 32}), weights));
  check_packed(linear(floats({3, 64}), exp(weights)));
  check_packed(linear(floats({3, 128}), concat({weights, weights}, 1)));
}

}  // namespace
}  // namespace warploom::test
