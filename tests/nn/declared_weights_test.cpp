#include "support/support.h"
#include "warploom/nn.h"

namespace warploom::test {
namespace {

using Shapes = std::map<std::string, Shape>;
using testing::AllOf;
using testing::HasSubstr;

Tensor network(const Weights& w) {
  Tensor x = Embedding(w / "embed", 11, 6)(input("ids", DType::i32, {1, 4}));
  x = Conv(w / "conv", 4, 8, {3}, {.groups = 2})(x + w.tensor("token", {1, 1, 6}));
  return Linear(w / "head", 4, 5, false)(LayerNorm(w / "norm", 4, 1e-5)(x));
}

TEST(DeclaredWeights, AreThoseThatTheBlocksTake) {
  const Shapes shapes = declared_weights(network);
  EXPECT_EQ(shapes, (Shapes{{"embed.weight", {11, 6}},
                            {"token", {1, 1, 6}},
                            {"conv.weight", {8, 2, 3}},
                            {"conv.bias", {8}},
                            {"norm.weight", {4}},
                            {"norm.bias", {4}},
                            {"head.weight", {5, 4}}}));
  EXPECT_EQ(network(random_weights(shapes, DType::f16)).shape(), Shape({1, 8, 5}));
  EXPECT_THAT(error_of([] { declared_weights([](const Weights& w) { w.tensor("gain"); }); }),
              AllOf(HasSubstr("gain"), HasSubstr("with their shapes")));
}

TEST(DeclaredWeights, AnotherShapeIsRefusedButForLeadingOnes) {
  const auto with = [](const std::string& name, const Shape& shape) {
    Shapes shapes = declared_weights(network);
    shapes[name] = shape;
    return error_of([&] { network(random_weights(shapes, DType::f32)); });
  };
  EXPECT_EQ(with("token", {6}), "no error");
  EXPECT_THAT(with("token", {6, 1}), AllOf(HasSubstr("'token'"), HasSubstr("[1, 1, 6]")));
  EXPECT_THAT(with("head.bias", {4}), AllOf(HasSubstr("'head.bias'"), HasSubstr("[5]")));
}

}  // namespace
}  // namespace warploom::test
