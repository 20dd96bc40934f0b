// Attention after a quantised matmul, which multiplies 16-bit integers.

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/backend_test.h"

namespace warploom::test {
namespace {

using testing::HasSubstr;
using testing::Not;

/// A fifth of what rounding to bytes costs a quantised matmul.
constexpr double word_tolerance = 1e-3;
constexpr std::int64_t queries = 131;

class IntegerAttention : public BackendTest {
 protected:
  void SetUp() override {
    if (GetParam().starts_with("cpu_neon")) GTEST_SKIP() << "NEON keeps attention in f32";
    BackendTest::SetUp();
  }

  /// `q` plus a quantised product of zeros, so that the matmul adds no error of its own.
  static Tensor projected(const Tensor& q, const Tensor& zeros, DType weights = DType::q8_0) {
    return q + linear(zeros, constant(random_floats({q.size(3), 32}, 1).to(weights)));
  }

  Tensor projected(const Tensor& q, DType weights = DType::q8_0) {
    return projected(q, given(Array(DType::f32, {queries, 32})), weights);
  }

  std::string plan_of(const Tensor& y) const {
    return describe(Graph().output("y", y), device(), {}, CompileStage::fused);
  }

  void check_words(const Tensor& y, double tolerance = word_tolerance) {
    EXPECT_THAT(plan_of(y), HasSubstr("integer attention"));
    check(Graph().output("y", y), {}, tolerance);
  }

  static Array filled(const Shape& shape, float value) {
    Array array(DType::f32, shape);
    std::ranges::fill(array.mutable_values<float>(), value);
    return array;
  }
};

INSTANTIATE_TEST_SUITE_P(Targets, IntegerAttention, testing::ValuesIn(cpu_names()),
                         [](const auto& backend) { return backend.param; });

TEST_P(IntegerAttention, AnyCountOfKeys) {
  for (const std::int64_t keys : {1, 2, 7, 95, 401}) {
    check_words(attention(projected(floats({2, 4, queries, 32})), floats({2, 2, keys, 32}),
                          floats({2, 2, keys, 48})));
  }
}

TEST_P(IntegerAttention, CachesWithLengthsAndSlots) {
  const Tensor keys = cache({3, 1, 250, 64}, DType::f16), values = cache({3, 1, 250, 64});
  check_words(attention(projected(floats({3, 2, queries, 64})), keys, values,
                        {.key_lengths = ints({250, 0, 33}), .slots = integers({3, 250}, 0, 2)}));
}

TEST_P(IntegerAttention, TheLargestCodesDoNotOverflow) {
  for (const std::int64_t features : {16, 256}) {
    for (const float value : {3.0F, -3.0F}) {
      Array keys = filled({1, 1, 384, features}, value);
      std::ranges::fill(keys.mutable_values<float>().first(5 * features), -value / 2);
      check_words(attention(projected(given(filled({1, 1, queries, features}, 0.5F))), given(keys),
                            given(keys)));
    }
  }
}

TEST_P(IntegerAttention, OperandsOfAnyMagnitude) {
  for (const float scale : {1e-25F, 1e25F}) {
    check_words(attention(projected(floats({1, 1, queries, 16}, DType::f32, scale)),
                          floats({1, 1, 200, 16}, DType::f32, 1 / scale),
                          floats({1, 1, 200, 16}, DType::f32, scale), {.scale = -0.25F}));
  }
}

// As in trained models, where one key takes most of the weight and has a value near zero.
TEST_P(IntegerAttention, ASinkLeavesTheOtherWeightsTheirDigits) {
  Array keys = random_floats({1, 1, 1000, 16}, 1), values = random_floats({1, 1, 1000, 16}, 2);
  std::ranges::fill(keys.mutable_values<float>().first(16), 2);
  std::ranges::fill(values.mutable_values<float>().first(16), 0);
  const Tensor q = projected(given(filled({1, 1, queries, 16}, 1)));
  check_words(attention(q, given(keys), given(values)), 1e-2);
}

TEST_P(IntegerAttention, NonFiniteOperandsSpoilJustTheirHeads) {
  using Limits = std::numeric_limits<float>;
  const Shape shape{1, 4, queries, 16};
  const std::int64_t head = queries * 16;
  for (const float bad : {Limits::quiet_NaN(), Limits::infinity()}) {
    NamedArrays inputs{{"zeros", Array(DType::f32, {queries, 32})}};
    const auto spoilt_in = [&](int index) {
      const std::string name = "x" + std::to_string(index);
      inputs[name] = random_floats(shape, index + 1);
      inputs[name].mutable_values<float>()[index * head + 70] = bad;
      return input(name, DType::f32, shape);
    };
    const Tensor q = projected(spoilt_in(0), input("zeros", DType::f32, {queries, 32}));
    const Tensor result = attention(q, spoilt_in(1), spoilt_in(2));
    ASSERT_THAT(plan_of(result), HasSubstr("integer attention"));
    const Array y = Executable(Graph().output("y", result), device())(inputs).at("y");
    for (int i = 0; i < 4; ++i) {
      const auto is_finite = [](float x) { return std::isfinite(x); };
      EXPECT_EQ(std::ranges::all_of(y.values<float>().subspan(i * head, head), is_finite), i == 3)
          << bad << " in head " << i;
    }
  }
}

TEST_P(IntegerAttention, IsOnlyForUnmaskedQueriesFromBytes) {
  const Tensor x = floats({1, 2, queries, 16}), q = projected(x);
  for (const Tensor& y :
       {attention(projected(x, DType::f16), x, x), attention(projected(x, DType::fp8), x, x),
        attention(x, x, x) + q, attention(q, x, x, {.mask = Mask::causal}),
        attention(q, x, x, {.bias = floats({queries})})}) {
    EXPECT_THAT(plan_of(y), Not(HasSubstr("integer attention")));
    check(y);
  }
}

}  // namespace
}  // namespace warploom::test
