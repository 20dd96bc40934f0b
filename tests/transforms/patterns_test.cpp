#include "transforms/patterns.h"

#include <cmath>
#include <limits>
#include <map>

#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "support/support.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Not;

class Patterns : public testing::Test {
 protected:
  Tensor given(const Shape& shape) {
    const std::string name = std::to_string(++seed_);
    values_[name] = random_floats(shape, seed_);
    return input(name, DType::f32, shape);
  }

  Tensor weight(const Shape& shape) { return constant(random_floats(shape, ++seed_)); }

  /// The ops that `y` is left with, apart from leaves and views. Its values must not have changed.
  std::vector<std::string_view> recovered(const Tensor& y) {
    const Graph written = Graph().output("y", y), graph = transforms::recover_patterns(written);
    EXPECT_LT(relative_error(ir::evaluate(graph, values_).at("y"),
                             ir::evaluate(written, values_).at("y")),
              1e-5);
    return ops_of(graph);
  }

  static std::vector<std::string_view> ops_of(const Graph& graph) {
    std::vector<std::string_view> names;
    for (const Tensor& x : ir::topological_order(ir::roots_of(graph))) {
      const std::string_view name = x.node().op->name();
      const bool is_view =
          name == "reshape" || name == "expand" || name == "transpose" || name == "slice";
      if (!is_view && !x.node().inputs.empty()) names.push_back(name);
    }
    return names;
  }

 private:
  ir::ArraysByName values_;
  std::uint32_t seed_ = 0;
};

TEST_F(Patterns, Activations) {
  const Tensor x = given({3, 5});
  EXPECT_THAT(recovered(x * 0.5 * (1 + erf(x / std::sqrt(2.0)))), ElementsAre("gelu"));
  EXPECT_THAT(recovered((erf(x * 0.70710678) + 1) * x / 2), ElementsAre("gelu"));
  EXPECT_THAT(recovered(0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * pow(x, 3))))),
              ElementsAre("gelu_tanh"));
  EXPECT_THAT(recovered(sigmoid(x) * x), ElementsAre("silu"));
  EXPECT_THAT(recovered(x / (1 + exp(-x))), ElementsAre("silu"));
  EXPECT_THAT(recovered(x * sigmoid(1.702 * x)), Not(Contains("silu")));
  EXPECT_THAT(recovered(x * 0.5 * (1 + erf(x * 0.7))), Not(Contains("gelu")));
}

TEST_F(Patterns, Norms) {
  const Tensor x = given({2, 5, 5}), centred = x - mean(x, {-1}, true);
  const Tensor deviation = sqrt(mean(centred * centred, {-1}, true) + 0.1);
  EXPECT_THAT(recovered(centred / deviation * weight({5}) + weight({5})),
              ElementsAre("layer_norm"));
  EXPECT_THAT(recovered(weight({5}) * (x * rsqrt(mean(pow(x, 2), {-1}, true) + 0.1))),
              ElementsAre("rms_norm"));
}

TEST_F(Patterns, AMeanAlongAnotherAxisIsNoNorm) {
  const Tensor x = given({5, 5});
  EXPECT_THAT(recovered(x / sqrt(mean(x * x, {-1}) + 0.1)), Not(Contains("rms_norm")));
  EXPECT_THAT(recovered(x / sqrt(unsqueeze(mean(x * x, {0}), 1) + 0.1)), Not(Contains("rms_norm")));
  EXPECT_THAT(recovered(rms_norm(x, {}, 0.1) * weight({5, 1})), Contains("mul"));
}

TEST_F(Patterns, AttentionWithMasksAndSharedHeads) {
  const Tensor q = given({2, 4, 3, 8});
  const auto repeated = [&] {
    return reshape(expand(given({2, 2, 1, 5, 8}), {2, 2, 2, 5, 8}), {2, 4, 5, 8});
  };
  const Tensor scores = matmul(q * 0.3, swap_axes(repeated(), 2, 3)) / 2 + given({2, 1, 1, 5});
  const Tensor is_seen = arange(5) <= unsqueeze(arange(3), 1);
  const Tensor y =
      matmul(softmax(where(is_seen, scores, -std::numeric_limits<double>::infinity())), repeated());
  EXPECT_THAT(recovered(y), AllOf(Contains("attention"), Not(Contains("matmul"))));
  EXPECT_EQ(
      ir::input_of(transforms::recover_patterns(Graph().output("y", y)).outputs()[0].tensor, 1)
          .size(1),
      2);
  EXPECT_THAT(recovered(matmul(softmax(matmul(q, given({2, 4, 8, 3})), 2), q)),
              Not(Contains("attention")));
}

TEST_F(Patterns, RotaryWhereBothHalvesTurnAlike) {
  const Tensor x = given({2, 3, 8}), half = given({3, 4});
  const auto turned = [&](const Tensor& angles) {
    return x * cos(angles) + concat({-slice(x, -1, 4, 8), slice(x, -1, 0, 4)}, -1) * sin(angles);
  };
  EXPECT_THAT(recovered(turned(concat({half, half}, -1))), Contains("rope"));
  EXPECT_THAT(recovered(turned(weight({3, 8}))), Not(Contains("rope")));
}

TEST_F(Patterns, TheLogarithmOfASumOfExponentialsDoesNotOverflow) {
  const Tensor x = constant(Array({2, 2}, std::vector<float>{1000, 0, 1000, -40}));
  const Graph graph = transforms::recover_patterns(Graph().output("y", log(sum(exp(x), {0}))));
  const Array y = ir::evaluate(graph).at("y");
  EXPECT_FLOAT_EQ(y.values<float>()[0], 1000 + std::log(2.0F));
  EXPECT_FLOAT_EQ(y.values<float>()[1], std::exp(-40.0F));
}

TEST_F(Patterns, NamedSizesStayNamed) {
  const Tensor x = input("x", DType::f32, {"batch", 2, "tokens", 8});
  const Tensor keys = input("keys", DType::f32, {"batch", 2, Dim("past") + Dim("tokens"), 8});
  const Tensor q = x * rsqrt(mean(x * x, {-1}, true) + 0.1) * weight({8});
  const Tensor y =
      matmul(matmul(softmax(matmul(q, swap_axes(keys, 2, 3)) / 3), keys), weight({8, 4})) +
      weight({4});
  EXPECT_THAT(ops_of(transforms::recover_patterns(Graph().output("y", y * sigmoid(y)))),
              ElementsAre("rms_norm", "attention", "linear", "silu"));
}

TEST_F(Patterns, BiasesAndBatchNorms) {
  const Tensor product = matmul(given({3, 4}), weight({4, 6}));
  EXPECT_THAT(recovered(product + weight({6})), ElementsAre("linear"));
  EXPECT_THAT(recovered((product + weight({6})) * product), ElementsAre("linear", "add", "mul"));
  const Tensor y = conv(given({1, 2, 3, 3}), weight({3, 2, 1, 1}));
  const Shape channels{3, 1, 1};
  EXPECT_EQ(recovered((y - weight(channels)) / exp(weight(channels)) + weight(channels)).back(),
            "conv");
  EXPECT_EQ(recovered(y * weight({3})).back(), "mul");
}

TEST_F(Patterns, AnInstanceNormBetweenReshapesIsAGroupNorm) {
  const Tensor x = given({2, 12, 3, 5});
  const auto normed = [&](std::int64_t groups) {
    const Tensor rows = reshape(x, {2, groups, -1});
    return reshape(group_norm(rows, groups, weight({groups}), weight({groups}), 1e-5), x.dims());
  };
  const auto last_op = [](const Tensor& y) {
    return transforms::recover_patterns(Graph().output("y", y))
        .outputs()[0]
        .tensor.node()
        .op->name();
  };
  EXPECT_THAT(recovered(normed(4)), ElementsAre("group_norm"));
  EXPECT_EQ(last_op(normed(4)), "group_norm");
  // These groups cut through channels.
  EXPECT_EQ(last_op(normed(5)), "reshape");
}

}  // namespace
}  // namespace warploom::test
