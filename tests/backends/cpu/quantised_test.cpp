// What the integer dots could get wrong and random values would not show.

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "backends/backend_test.h"
#include "backends/random_blocks.h"
#include "ir/block_formats.h"

namespace warploom::test {
namespace {

constexpr double packed_tolerance = 1e-2;
constexpr std::int64_t depth = 256;

bool is_finite(float x) { return std::isfinite(x); }

/// Rows of one block repeated, whose bytes are nearly all `fill`. That makes runs of the lowest or
/// highest code; the other bytes are random, and so give the block finite scales in the end.
Array extreme_weights(DType dtype, std::int64_t rows, int fill) {
  std::mt19937 generator(fill);
  Array block(dtype, {block_of(dtype).elements});
  for (bool usable = false; !usable;) {
    for (std::byte& byte : block.mutable_bytes()) {
      byte = static_cast<std::byte>(generator() % 8 == 0 ? generator() : fill);
    }
    limit_zero_point(block);
    if (dtype >= DType::int4_g32) block.mutable_bytes()[3] = std::byte{0x3C};  // An f32's exponent.
    const Array values = block.to(DType::f32);
    usable = std::ranges::all_of(values.values<float>(), is_finite) &&
             std::ranges::count(values.values<float>(), 0.0F) < values.size();
  }
  Array weights(dtype, {rows, depth});
  for (auto rest = weights.mutable_bytes(); !rest.empty();
       rest = rest.subspan(block.bytes().size())) {
    std::ranges::copy(block.bytes(), rest.begin());
  }
  return weights;
}

/// Random codes under one moderate scale.
Array q8_weights(const Shape& shape) {
  std::mt19937 generator(element_count(shape));
  Array weights(DType::q8_0, shape);
  const auto bytes = weights.mutable_bytes();
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<std::byte>(i % block_of(DType::q8_0).bytes == 1 ? 0x20 : generator());
  }
  return weights;
}

class CpuQuantised : public BackendTest {
 protected:
  Array run(const Tensor& y, const Array& x) const {
    return Executable(Graph().output("y", y), device())({{"x", x}}).at("y");
  }

  Array product(const Array& x, const Array& weights) const {
    return run(linear(input("x", x.dtype(), x.shape()), constant(weights)), x);
  }

  double error_beside_dense(const Array& x, const Array& weights) const {
    return relative_error(product(x, weights), product(x, weights.to(DType::f32)));
  }
};

INSTANTIATE_TEST_SUITE_P(Targets, CpuQuantised, testing::ValuesIn(cpu_names()),
                         [](const auto& backend) { return backend.param; });

TEST_P(CpuQuantised, ExtremeCodesDoNotSaturate) {
  // Every activation has the largest magnitude: all positive, all negative, and in opposed pairs.
  Array x(DType::f32, {3, depth});
  for (std::int64_t i = 0; i < x.size(); ++i) {
    x.mutable_values<float>()[i] = i < depth || (i >= 2 * depth && i % 2 == 0) ? 3 : -3;
  }
  for (const DType dtype : quantised_types()) {
    for (const int fill : {0x00, 0x77, 0x7E, 0x80, 0xFE, 0xFF}) {
      if (ir::blocks::is_fp8(dtype) && fill == 0xFF) continue;  // That is its NaN.
      EXPECT_LT(error_beside_dense(x, extreme_weights(dtype, 2, fill)), packed_tolerance)
          << to_string(dtype) << " filled with " << fill;
    }
  }
}

TEST_P(CpuQuantised, ActivationsKeepAllEightBits) {
  // Whole numbers lose nothing under a peak of 127, even where neighbours have the same sign.
  std::mt19937 generator(1);
  Array x(DType::f32, {3, depth});
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const int value = i % 32 < 2 ? 127 : static_cast<int>(generator() % 255) - 127;
    x.mutable_values<float>()[i] = static_cast<float>(value);
  }
  for (const DType dtype : quantised_types()) {
    EXPECT_LT(error_beside_dense(x, random_blocks({40, depth}, dtype, generator)), 1e-5)
        << to_string(dtype);
  }
}

TEST_P(CpuQuantised, ActivationsOfAnyMagnitude) {
  const Array weights = q8_weights({40, depth});
  for (const float scale : {1e-30F, 1e30F}) {
    EXPECT_LT(error_beside_dense(random_floats({4, depth}, 1, scale), weights), packed_tolerance);
  }
  EXPECT_THAT(product(Array(DType::f32, {1, depth}), weights).values<float>(), testing::Each(0.0F));
}

TEST_P(CpuQuantised, NonFiniteActivationsSpoilJustTheirRows) {
  using Limits = std::numeric_limits<float>;
  Array x = random_floats({4, depth}, 1);
  x.mutable_values<float>()[0] = Limits::quiet_NaN();
  x.mutable_values<float>()[depth + 77] = Limits::infinity();
  x.mutable_values<float>()[3 * depth - 1] = -Limits::infinity();
  for (const DType dtype : quantised_types()) {
    const Array y = product(x, extreme_weights(dtype, 5, 0x35));
    EXPECT_TRUE(std::ranges::none_of(y.values<float>().first(15), is_finite)) << to_string(dtype);
    EXPECT_TRUE(std::ranges::all_of(y.values<float>().last(5), is_finite)) << to_string(dtype);
  }
}

TEST_P(CpuQuantised, EveryFp8ValueIsExact) {
  Array weights(DType::fp8, {256, 16}), x(DType::f32, {1, 16});
  for (int i = 0; i < 256; ++i)
    weights.mutable_bytes()[16 * i + i % 16] = static_cast<std::byte>(i);
  std::ranges::fill(x.mutable_values<float>(), 1);
  const Array y = product(x, weights), values = weights.to(DType::f32);
  for (int i = 0; i < 256; ++i) {
    EXPECT_THAT(y.values<float>()[i],
                testing::NanSensitiveFloatEq(values.values<float>()[16 * i + i % 16]))
        << i;
  }
}

TEST_P(CpuQuantised, ARowsProductDoesNotDependOnTheRowsBesideIt) {
  // Many bands, the last one short, encoded in two rounds; and a left operand that is staged.
  constexpr std::int64_t rows = 1301, long_depth = 2304;
  const Tensor weights = constant(q8_weights({37, long_depth}));
  const Array x = random_floats({long_depth, rows}, 1);
  const Tensor all = swap_axes(input("x", DType::f32, x.shape()), 0, 1);
  const Array many = run(linear(all, weights), x);
  EXPECT_LT(relative_error(many, run(linear(all, weights + 1e-9), x)), packed_tolerance);
  for (const std::int64_t count : {1, 5, 70}) {
    const Array few = run(linear(slice(all, 0, rows - count, rows), weights), x);
    EXPECT_TRUE(std::ranges::equal(few.values<float>(), many.values<float>().last(few.size())))
        << count << " rows";
  }
}

TEST_P(CpuQuantised, EveryFormatRoundsManyRowsAsItDoesOne) {
  // With AMX these are three strips and five rows more, and a lone row takes the other loop.
  constexpr std::int64_t rows = 53;
  std::mt19937 generator(1);
  const Array x = random_floats({rows, 2 * depth}, 1);
  const Tensor all = input("x", DType::f32, x.shape());
  for (const DType dtype : quantised_types()) {
    const Tensor weights = constant(random_blocks({40, 2 * depth}, dtype, generator));
    const Array many = run(linear(all, weights), x);
    for (const std::int64_t row : {0, 31, 47, 52}) {
      const Array one = run(linear(slice(all, 0, row, row + 1), weights), x);
      EXPECT_THAT(one.values<float>(),
                  testing::ElementsAreArray(many.values<float>().subspan(row * 40).data(), 40))
          << to_string(dtype) << ", row " << row;
    }
  }
}

TEST_P(CpuQuantised, PanelsHaveTheSizeOfTheFile) {
  for (const DType dtype : quantised_types()) {
    const Array weights(dtype, {64, 512});
    const Tensor y = linear(input("x", DType::f32, {1, 512}), constant(weights));
    // IQ4_XS pads its scales to whole words.
    const std::size_t expected = dtype == DType::iq4_xs ? 64 * 2 * 138 : weights.bytes().size();
    EXPECT_EQ(Executable(Graph().output("y", y), device()).memory().weights, expected)
        << to_string(dtype);
  }
}

}  // namespace
}  // namespace warploom::test
