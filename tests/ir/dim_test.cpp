#include "warploom/dim.h"

#include <cmath>
#include <random>

#include "ir/guards.h"
#include "ir/polynomial.h"
#include "support/support.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Dims, EqualSizesHaveOneForm) {
  const Dim a = "a", b = "b";
  EXPECT_TRUE((a + b) * (a - b) == a * a - b * b);
  EXPECT_TRUE((a + b) * 64 * a / (a + b) == 64 * a);
  EXPECT_TRUE((a - 3) / 2 + 1 == (a - 1) / 2);
  EXPECT_TRUE((6 * a + 7) % 3 == 1);
  EXPECT_TRUE(max(a + 1, a) == a + 1);
  EXPECT_TRUE(min(a, b) == min(b, a));
  EXPECT_FALSE(a / 2 * 2 == a);
  EXPECT_EQ(to_string(Dims{2 * a * b - 3, (a + 1) / 2, min(a, 5)}),
            "[2*a*b - 3, ((a + 1)/2), min(5, a)]");
}

TEST(Dims, RandomExpressionsKeepTheirValuesAndBounds) {
  std::mt19937 generator(1);
  for (int round = 0; round < 2000; ++round) {
    const NamedSizes sizes{{"a", generator() % 20}, {"b", generator() % 20}};
    std::vector<std::pair<Dim, double>> values{
        {"a", sizes.at("a")}, {"b", sizes.at("b")}, {2, 2}, {-3, -3}, {4, 4}};
    for (int step = 0; step < 4; ++step) {
      const auto [x, p] = values[generator() % values.size()];
      const auto [y, q] = values[generator() % values.size()];
      const int choice = static_cast<int>(generator() % (q == 0 ? 5 : 7));
      const std::vector<std::pair<Dim, double>> results{{x + y, p + q},
                                                        {x - y, p - q},
                                                        {x * y, p * q},
                                                        {min(x, y), std::min(p, q)},
                                                        {max(x, y), std::max(p, q)},
                                                        {x / y, std::floor(p / q)},
                                                        {x % y, p - q * std::floor(p / q)}};
      const auto& [dim, value] = values.emplace_back(results[choice]);
      ASSERT_EQ(dim.at(sizes), value) << to_string(dim);
      ASSERT_LE(ir::bounds_of(dim).least, value) << to_string(dim);
      ASSERT_GE(ir::bounds_of(dim).most, value) << to_string(dim);
    }
  }
}

TEST(Dims, WhatDependsOnTheCallCannotBeAsked) {
  const Tensor x = input("x", DType::f32, {"tokens", 4});
  EXPECT_TRUE(x.dim(0) + 1 > 0);
  EXPECT_EQ(x.size(1), 4);
  EXPECT_THAT(error_of([&] { x.size(0); }), HasSubstr("the size tokens is not known until"));
  EXPECT_THAT(error_of([&] { x.shape(); }), HasSubstr("[tokens, 4] has named sizes"));
  EXPECT_THAT(error_of([&] { return x.dim(0) > 3; }), HasSubstr("whether tokens exceeds 3"));
}

TEST(Dims, OpsInferThemAndRefuseWhatNoSizeCouldFit) {
  const Tensor x = input("x", DType::f32, {"batch", "tokens", 12});
  EXPECT_EQ(to_string(reshape(x, {-1, 3, 4}).spec()), "f32[batch*tokens, 3, 4]");
  EXPECT_EQ(to_string(concat({x, x}, 1).dims()), "[batch, 2*tokens, 12]");
  EXPECT_EQ(to_string(slice(x, 1, 1, x.dim(1)).dims()), "[batch, tokens - 1, 12]");
  EXPECT_THAT(error_of([&] { x + pad(x, 1, 0, 2); }), HasSubstr("do not broadcast"));
}

TEST(Guards, RecordOnlyWhatWasLearnedFromTheExamples) {
  const Dim n = "n";
  ir::SizeEvaluator sizes({{"n", 12}});
  ir::Guards guards;
  {
    const ir::ExampleSizes examples(sizes, &guards);
    EXPECT_TRUE(n > 4);
    EXPECT_TRUE(n + 1 > n);
    EXPECT_FALSE(ir::known_equal(n, 7));
    EXPECT_TRUE(ir::known_multiple(n, 2));
  }
  EXPECT_THAT(guards.describe(), ElementsAre("-n + 2*(n/2) == 0", "n - 5 >= 0"));
  for (const auto& [size, passes] : {std::pair{6, true}, {7, false}, {4, false}}) {
    ir::SizeEvaluator other({{"n", size}});
    EXPECT_EQ(guards.pass(other), passes) << size;
  }
}

}  // namespace
}  // namespace warploom::test
