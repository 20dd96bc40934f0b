// Values at the ends of a type's range, and beyond: the automatic f16, outliers, and f64.

#include <cmath>
#include <limits>

#include "backends/backend_test.h"
#include "ir/evaluate.h"
#include "warploom/sequence_ops.h"

namespace warploom::test {
namespace {

class Range : public BackendTest {
 protected:
  void check_automatic(const Tensor& y) {
    for (const char* profile : {"encoder", "decode"}) {
      check(Graph().output("y", y), CompileOptions::profile(profile));
    }
  }

  Tensor mlp(const Tensor& x) {
    return linear(gelu(linear(x, weight({96, 64}))), weight({32, 96}));
  }
};

TEST_P(Range, InputsPastF16GiveTheRightResult) {
  for (const std::int64_t rows : {1, 200})
    check_automatic(mlp(floats({rows, 64}, DType::f32, 4e5)));
  check_automatic(conv(floats({1, 16, 12, 12}, DType::f32, 4e5), weight({16, 16, 3, 3})));
}

TEST_P(Range, SoDoActivationsThatOutgrowIt) {
  for (const std::int64_t rows : {1, 200}) {
    const Tensor x = floats({rows, 64}, DType::f32, 1e3);
    const Tensor large = linear(x, weight({64, 64}) * 1e3);
    check_automatic(mlp(large));
    check_automatic(mlp(relu(large)));
    const Tensor heads = reshape(large, {1, 1, rows, 64}), small = floats(heads.shape());
    check_automatic(attention(small, small, heads));
  }
}

// The infinity becomes a sign, so the result shows nothing.
TEST_P(Range, AnOverflowThatAnActivationWouldHideIsNoticed) {
  Array x = random_floats({40, 64}, 1);
  x.mutable_values<float>()[70] = 7e4;
  check_automatic(tanh(linear(given(x), weight({32, 64})) * 1e-4));
}

TEST_P(Range, WeightsAndInputsMayBeHugeOrTiny) {
  check_automatic(linear(floats({20, 64}), weight({32, 64}) * 1e7));
  for (const float scale : {1e-7F, 1e-20F}) {
    check_automatic(linear(floats({20, 64}), weight({32, 64}) * scale));
    check_automatic(mlp(floats({20, 64}, DType::f32, scale)));
  }
}

TEST_P(Range, AStateIsUpdatedOnceThoughTheRunIsRepeated) {
  const Tensor total = cache({1, 1, 20, 32});
  const Tensor sum = total * 1e5 + reshape(mlp(floats({20, 64}, DType::f32, 4e5)), total.shape());
  check(Graph().update(cache_write(total, sum, ints({0}))), {});
}

TEST_P(Range, EachRunOfAContextIsJudgedByItself) {
  const Graph graph = Graph().output("y", mlp(input("x", DType::f32, {20, 64})));
  Context context{Executable(graph, device())};
  const auto run = [&](const Array& x) {
    context.set("x", x);
    context.run();
    return context.read("y");
  };
  const Array usual = random_floats({20, 64}, 1), first = run(usual);
  for (const float scale : {4e5F, 1e-8F, 1e30F}) {
    const Array x = random_floats({20, 64}, 2, scale);
    EXPECT_LT(relative_error(run(x), ir::evaluate(graph, {{"x", x}}).at("y")), f32_tolerance);
    EXPECT_EQ(relative_error(run(usual), first), 0);
  }
}

TEST_P(Range, AnOutlierStaysInsideItsWindows) {
  const Tensor y = conv(input("x", DType::f32, {1, 64, 18, 19}), weight({64, 64, 3, 3}), {},
                        {.padding = {1, 1}});
  const Executable executable(Graph().output("y", y), device(), {Precision::f32});
  Array x = random_floats({1, 64, 18, 19}, 1);
  const auto far_from_outlier = [&] {
    Array values = executable({{"x", x}}).at("y");
    for (std::int64_t i = 0; i < values.size(); ++i) {
      const bool is_near = std::abs(i / 19 % 18 - 9) <= 1 && std::abs(i % 19 - 6) <= 1;
      if (is_near) values.mutable_values<float>()[i] = 0;
    }
    return values;
  };
  const Array expected = far_from_outlier();
  for (const float outlier : {-3.4e38F, -1e9F, -9999.F, std::numeric_limits<float>::quiet_NaN()}) {
    x.mutable_values<float>()[(5 * 18 + 9) * 19 + 6] = outlier;
    EXPECT_LT(relative_error(far_from_outlier(), expected), f32_tolerance) << outlier;
  }
}

TEST_P(Range, F64KeepsWhatF32Loses) {
  const Tensor x = given(Array({3}, std::vector{1.F, 2.F, 3.F}));
  const Graph graph = Graph().output("y", cast(cast(x, DType::f64) + 1e12 - 1e12, DType::f32));
  const Array values({3}, std::vector{1.F, 2.F, 3.F});
  EXPECT_EQ(relative_error(Executable(graph, device())({{"x0", values}}).at("y"), values), 0);
}

TEST_P(Range, EveryKindOfOpComputesInF64) {
  const Array values = random_floats({2, 3, 7, 22}, 1).to(DType::f64);
  const Tensor x = input("x", DType::f64, values.shape()) / 3;
  const Tensor filters = cast(weight({4, 3, 3, 3}), DType::f64) / 3;
  Graph graph;
  for (const Tensor& y :
       {gelu(x) + exp(x) * sin(x) - pow(abs(x), 0.3), where(x < 0.1, x, max(x, {-1}, true)),
        softmax(x), layer_norm(x, {}, {}, 1e-5), group_norm(x, 3, {}, {}, 1e-5), mean(x, {0, 2}),
        matmul(x, swap_axes(x, 2, 3)), conv(x, filters), attention(x, x, x), rfft(x),
        gather(x, argmax(x, 1), 1), cast(cast(x * 1e15, DType::i64), DType::f64)}) {
    graph.output("y" + std::to_string(graph.outputs().size()), y);
  }
  const NamedArrays actual = Executable(graph, device())({{"x", values}});
  for (const auto& [name, wanted] : ir::evaluate(graph, {{"x", values}})) {
    const auto got = actual.at(name).values<double>();
    for (std::size_t i = 0; i < got.size(); ++i) {
      const double value = wanted.values<double>()[i];
      ASSERT_NEAR(got[i], value, 1e-13 * (1 + std::abs(value))) << name << " at " << i;
    }
  }
}

TEST_P(Range, AFloatBesideIntegersMakesThemFloats) {
  const Tensor x = given(Array({4}, std::vector<std::uint8_t>{0, 100, 200, 255}));
  EXPECT_EQ((x / 255.0).dtype(), DType::f32);
  EXPECT_EQ((x / 255).dtype(), DType::u8);
  enum : std::uint8_t { two = 2 };
  EXPECT_EQ((x + two).dtype(), DType::u8);
  check(x - 128.0);
}

WARPLOOM_BACKEND_SUITE(Range);

}  // namespace
}  // namespace warploom::test
