// Rows over the op library, at sizes that ONNX's own cases do not reach.

#include <algorithm>
#include <numbers>
#include <numeric>

#include "base/files.h"
#include "support/file_bytes.h"
#include "support/support.h"
#include "warploom/onnx_runner.h"

namespace warploom {
namespace {

using namespace test::proto;
using Floats = std::vector<float>;
using Integers = std::vector<std::int64_t>;

Floats values_of(const Array& x) { return {x.values<float>().begin(), x.values<float>().end()}; }

class OnnxOps : public testing::Test {
 protected:
  OnnxRunner open(const std::string& graph) const {
    write_file(folder / "model.onnx", model(graph));
    return {OnnxModel(folder / "model.onnx"), Device("cpu")};
  }

  Floats result_of(const std::string& graph) const { return values_of(open(graph)({}).at("y")); }

  static std::string shaped(const std::string& name, const Shape& shape, const Integers& values) {
    return integers(name + "_flat", values) + integers(name + "_shape", shape) +
           node("Reshape", {name + "_flat", name + "_shape"}, name);
  }

  const test::TemporaryFolder folder;
};

TEST_F(OnnxOps, TopKTakesHundredsFromALongRow) {
  Floats x = values_of(test::random_floats({24000}, 1));
  const Floats y =
      result_of(floats("x", {24000}, x) + integers("k", {300}) + node("TopK", {"x", "k"}, "y"));
  std::ranges::sort(x, std::greater());
  EXPECT_EQ(y, Floats(x.begin(), x.begin() + 300));
}

TEST_F(OnnxOps, ScatterAddsManyRows) {
  const Shape shape{10000, 64};
  const Floats x = values_of(test::random_floats(shape, 1));
  Floats wanted = x;
  Integers rows(x.size());
  for (std::int64_t i = 0; i < std::ssize(x); ++i) {
    rows[i] = i * i % 9973 - 5000;
    wanted[(rows[i] + 10000) % 10000 * 64 + i % 64] += x[i];
  }
  EXPECT_TRUE(wanted == result_of(floats("x", shape, x) + shaped("rows", shape, rows) +
                                  node("ScatterElements", {"x", "rows", "x"}, "y",
                                       word("reduction", "add"))));
}

// TorchScript exports y[:, :, 10:100, 10:100] = 0 with a tuple for each element.
TEST_F(OnnxOps, ScatterClearsABlockOfAnImage) {
  const Floats x = values_of(test::random_floats({1, 3, 224, 224}, 1));
  Floats wanted = x;
  Integers tuples;
  for (std::int64_t i = 0; i < std::ssize(x); ++i) {
    const std::int64_t row = i / 224 % 224, column = i % 224;
    if (std::min(row, column) < 10 || std::max(row, column) >= 100) continue;
    wanted[i] = 0;
    tuples.insert(tuples.end(), {0, i / 224 / 224, row, column});
  }
  EXPECT_TRUE(wanted == result_of(floats("x", {1, 3, 224, 224}, x) +
                                  shaped("tuples", {1, 3, 90, 90, 4}, tuples) +
                                  floats("zeros", {1, 3, 90, 90}, Floats(tuples.size() / 4)) +
                                  node("ScatterND", {"x", "tuples", "zeros"}, "y")));
}

// 9 / 0.3 is 30, but in f32 it is a little less.
TEST_F(OnnxOps, ResizeRoundsAScaleAsOnnxRuntimeDoes) {
  Floats x(40);
  std::iota(x.begin(), x.end(), 0);
  const std::string settings =
      word("coordinate_transformation_mode", "asymmetric") + word("nearest_mode", "floor");
  EXPECT_EQ(result_of(floats("x", {40}, x) + floats("scale", {1}, {0.3F}) +
                      node("Resize", {"x", "", "scale"}, "y", settings)),
            (Floats{0, 3, 6, 10, 13, 16, 20, 23, 26, 29, 33, 36}));
}

TEST_F(OnnxOps, RandomOpsChangeWithEachRunUnlessTheyHaveASeedOrAKey) {
  const std::string shape = attribute("shape", {1000});
  const OnnxRunner unseeded =
      open(node("RandomNormal", {}, "a", shape) + node("RandomNormalLike", {"a"}, "b") +
           node("Sub", {"a", "b"}, "y"));
  const Floats y = values_of(unseeded({}).at("y"));
  EXPECT_NEAR(std::inner_product(y.begin(), y.end(), y.begin(), 0.0) / 1000, 2, 0.6);
  EXPECT_NE(y, values_of(unseeded({}).at("y")));
  const NamedArrays key{{std::string(random_key_input), Array(Shape{}, Integers{7})}};
  EXPECT_EQ(values_of(unseeded(key).at("y")), values_of(unseeded(key).at("y")));

  const std::string seed = part(5, part(1, "seed") + "\x15" + test::bytes_of(1.5F));
  const std::string seeded = node("RandomUniform", {}, "y", shape + seed);
  EXPECT_EQ(result_of(seeded), result_of(seeded));
  const Floats ones =
      result_of(floats("p", {4000}, Floats(4000, 0.3F)) + node("Bernoulli", {"p"}, "y", seed));
  EXPECT_NEAR(std::reduce(ones.begin(), ones.end()) / 4000, 0.3, 0.03);
}

TEST_F(OnnxOps, ChoicesThatAreCertainAreMade) {
  EXPECT_EQ(result_of(floats("p", {3}, {1, 0, 1}) + node("Bernoulli", {"p"}, "y")),
            (Floats{1, 0, 1}));
  EXPECT_EQ(result_of(floats("logits", {2, 3}, {0, 99, 0, 0, 0, 99}) +
                      node("Multinomial", {"logits"}, "chosen", attribute("sample_size", {2})) +
                      node("Cast", {"chosen"}, "y", attribute("to", {1}))),
            (Floats{1, 1, 2, 2}));
}

TEST_F(OnnxOps, AnExportedAtan2HasPyTorchsValuesOnTheAxis) {
  constexpr float pi = std::numbers::pi_v<float>;
  const Floats angles = result_of(
      floats("rise", {4}, {0, 0, 0, -1}) + floats("run", {4}, {-2, 0, 2, -1}) +
      floats("zero", {}, {0}) + floats("pi", {}, {pi}) + node("Div", {"rise", "run"}, "slope") +
      node("Atan", {"slope"}, "a") + node("Greater", {"rise", "zero"}, "up") +
      node("Less", {"run", "zero"}, "left") + node("Add", {"a", "pi"}, "more") +
      node("Sub", {"a", "pi"}, "less") + node("Where", {"up", "more", "less"}, "turned") +
      node("Where", {"left", "turned", "a"}, "y"));
  EXPECT_THAT(angles, testing::Pointwise(testing::FloatNear(1e-6), Floats{pi, 0, 0, -0.75F * pi}));
}

}  // namespace
}  // namespace warploom
