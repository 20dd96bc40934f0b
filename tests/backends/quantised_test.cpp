#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "backends/backend_test.h"

namespace warploom::test {
namespace {

/// Activations are rounded to 8 bits for integer dots.
constexpr double packed_tolerance = 1e-2;

constexpr std::array formats{DType::q4_0,   DType::q4_1,   DType::q5_0,  DType::q5_1,  DType::q8_0,
                             DType::q2_k,   DType::q3_k,   DType::q4_k,  DType::q5_k,  DType::q6_k,
                             DType::iq4_nl, DType::iq4_xs, DType::mxfp4, DType::nvfp4, DType::fp8};

/// FP8 and NVFP4 come with a scale, and their smallest blocks are not small.
float largest_of(DType dtype) {
  if (dtype == DType::fp8) return 448;
  return dtype == DType::nvfp4 ? 32 : 0.5F;
}

class Quantised : public BackendTest {
 protected:
  /// Random bytes, so that every code and scale occurs. Only blocks of moderate values are kept.
  Tensor unscaled(const Shape& shape, DType dtype) {
    const StorageBlock block = block_of(dtype);
    const float largest = largest_of(dtype);
    std::vector<Array> blocks;
    while (blocks.size() < 61) {
      Array candidate(dtype, {block.elements});
      for (std::byte& byte : candidate.mutable_bytes()) byte = static_cast<std::byte>(generator_());
      const Array values = candidate.to(DType::f32);
      const auto fits = [&](float x) { return std::abs(x) <= largest; };
      const auto matters = [&](float x) { return std::abs(x) > largest / 8; };
      if (std::ranges::all_of(values.values<float>(), fits) &&
          std::ranges::any_of(values.values<float>(), matters)) {
        blocks.push_back(candidate);
      }
    }
    Array array(dtype, shape);
    for (auto rest = array.mutable_bytes(); !rest.empty(); rest = rest.subspan(block.bytes)) {
      std::ranges::copy(blocks[generator_() % blocks.size()].bytes(), rest.begin());
    }
    return constant(array);
  }

  Tensor packed(const Shape& shape, DType dtype) {
    const Tensor values = unscaled(shape, dtype);
    return largest_of(dtype) > 0.5F ? values * (0.5 / largest_of(dtype)) : values;
  }

  void check_packed(const Tensor& y, Precision precision = Precision::automatic) {
    check(Graph().output("y", y), CompileOptions::profile("decode", precision), packed_tolerance);
  }

 private:
  std::mt19937 generator_{1};
};
WARPLOOM_BACKEND_SUITE(Quantised);

TEST_P(Quantised, RegionsReadEveryFormatExactly) {
  for (const DType dtype : formats) {
    SCOPED_TRACE(to_string(dtype));
    const Tensor table = packed({6, 512}, dtype);
    check(gather(table, ints({5, 0, 3})) + floats({512}));
    check(swap_axes(slice(table, 1, 3, 300, 2), 0, 1) * floats({6}));
  }
}

TEST_P(Quantised, LookupsInAMatmulsWeightAreExact) {
  for (const DType dtype : formats) {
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
  for (const DType dtype : formats) {
    SCOPED_TRACE(to_string(dtype));
    const Tensor weights = packed({75, 768}, dtype);
    for (const std::int64_t rows : {1, 5, 40}) {
      check_packed(linear(floats({rows, 768}), weights, weight({75})));
    }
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

TEST_P(Quantised, WeightsStayPacked) {
  for (const DType dtype : formats) {
    const Tensor x = floats({1, 1024});
    const Tensor y = linear(x, packed({256, 1024}, dtype)) * linear(x, packed({256, 1024}, dtype));
    const Executable executable(Graph().output("y", y), device());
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
