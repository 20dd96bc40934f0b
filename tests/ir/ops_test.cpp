// What the ops mean, on values worked out from their formulas, and what they say when misused. The
// backends are checked against these same definitions.

#include <cmath>

#include "ir/evaluate.h"
#include "support/support.h"
#include "warploom/ops.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

Tensor floats(const Shape& shape, const std::vector<float>& values) {
  return constant(Array(shape, values));
}

Tensor ints(const Shape& shape, const std::vector<std::int32_t>& values) {
  return constant(Array(shape, values));
}

std::vector<float> values_of(const Tensor& x) {
  const Array result = ir::evaluate(Graph().output("y", x)).at("y").to(DType::f32);
  return {result.values<float>().begin(), result.values<float>().end()};
}

auto near(const std::vector<float>& expected) { return Pointwise(FloatNear(1e-5F), expected); }

Tensor any(const Shape& shape, DType dtype = DType::f32) { return input("x", dtype, shape); }

TEST(Ops, OnImages) {
  const Tensor x = floats({1, 4, 2}, {1, 3, 1, 3, 0, 0, 0, 8});
  EXPECT_THAT(values_of(group_norm(x, 2, floats({4}, {1, 2, 3, 3}), floats({4}, {0, 0, 0, 1}), 0)),
              near({-1, 1, -2, 2, -1.7320508F, -1.7320508F, -0.7320508F, 6.1961524F}));
  EXPECT_THAT(values_of(upsample_nearest(floats({1, 1, 1, 2}, {1, 2}), 2)),
              near({1, 1, 2, 2, 1, 1, 2, 2}));
  EXPECT_THAT(values_of(conv_transpose(floats({1, 1, 2}, {1, 10}), floats({1, 1, 3}, {1, 2, 3}), {},
                                       {.stride = {2}}, {1})),
              near({1, 2, 13, 20, 30, 0}));
}

TEST(Ops, ATransposedConvolutionKeepsAnInfinityInItsWindow) {
  const float inf = std::numeric_limits<float>::infinity();
  const Tensor x = floats({1, 1, 3}, {1, inf, 10}), taps = floats({1, 1, 3}, {1, 2, 3});
  const auto spread = [&](std::int64_t stride, std::int64_t dilation) {
    return values_of(conv_transpose(x, taps, {}, {.stride = {stride}, .dilation = {dilation}}));
  };
  using testing::ElementsAre;
  EXPECT_THAT(spread(2, 1), ElementsAre(1, 2, inf, inf, inf, 20, 30));
  EXPECT_THAT(spread(4, 1), ElementsAre(1, 2, 3, 0, inf, inf, inf, 0, 10, 20, 30));
  EXPECT_THAT(spread(1, 2), ElementsAre(1, inf, 12, inf, 23, inf, 30));
  EXPECT_THAT(spread(2, 2), ElementsAre(1, 0, inf, 0, inf, 0, inf, 0, 30));
}

TEST(Ops, TypesPromoteAndShapesBroadcast) {
  EXPECT_EQ(to_string((any({2, 1, 4}, DType::f16) + any({3, 1})).type()), "f32[2, 3, 4]");
  EXPECT_EQ((any({2}, DType::bf16) * 0.5).dtype(), DType::bf16);
  EXPECT_EQ((any({2}, DType::bf16) + any({2}, DType::f16)).dtype(), DType::f32);
  EXPECT_EQ((any({2}, DType::i32) + 1).dtype(), DType::i32);
  EXPECT_EQ((any({2}, DType::i32) * 0.5).dtype(), DType::f32);
  EXPECT_EQ((any({2}, DType::i8) + any({2}, DType::u8)).dtype(), DType::i32);
  EXPECT_EQ((any({2}) < 1).dtype(), DType::boolean);
  EXPECT_EQ(sum(any({2}, DType::boolean), {0}).dtype(), DType::i64);
}

TEST(Ops, Activations) {
  const Tensor x = floats({2}, {-1, 2});
  EXPECT_THAT(values_of(gelu(x)), near({-0.158655F, 1.954500F}));
  EXPECT_THAT(values_of(gelu_tanh(x)), near({-0.158808F, 1.954598F}));
  EXPECT_THAT(values_of(swiglu(x, x + 2)), near({-0.268941F, 7.046377F}));
}

TEST(Ops, IntegerDivisionTruncates) {
  const Tensor a = ints({3}, {-7, 7, 7}), b = ints({3}, {2, -2, 0});
  EXPECT_THAT(values_of(a / b), ElementsAre(-3, -3, 0));
  EXPECT_THAT(values_of(a % b), ElementsAre(-1, 1, 0));
}

TEST(Ops, ReductionsAndNorms) {
  const Tensor x = floats({2, 3}, {1, 5, 3, 4, 2, 4});
  EXPECT_THAT(values_of(sum(x, {0})), ElementsAre(5, 7, 7));
  EXPECT_THAT(values_of(argmax(x, 1)), ElementsAre(1, 0));
  EXPECT_THAT(values_of(softmax(floats({2}, {1000, 1000 + 1}))), near({0.268941F, 0.731059F}));
  const Tensor row = floats({2}, {1, 7}), gain = floats({2}, {2, 3});
  EXPECT_THAT(values_of(layer_norm(row, gain, floats({2}, {10, 20}), 16)), near({8.8F, 21.8F}));
  EXPECT_THAT(values_of(rms_norm(row, gain, 75)), near({0.2F, 2.1F}));
}

TEST(Ops, Products) {
  const Tensor a = floats({2, 2}, {1, 2, 3, 4}), b = floats({2, 2}, {5, 6, 7, 8});
  EXPECT_THAT(values_of(matmul(a, b)), ElementsAre(19, 22, 43, 50));
  EXPECT_THAT(values_of(linear(a, b, floats({2}, {100, 0}))), ElementsAre(117, 23, 139, 53));
}

TEST(Ops, Convolution) {
  const Tensor wave = floats({1, 2, 4}, {1, 2, 3, 4, 10, 20, 30, 40});
  EXPECT_THAT(values_of(conv(wave, floats({1, 2, 2}, {1, 2, 3, 4}), floats({1}, {0.5}),
                             {.stride = {2}, .padding = {1}})),
              ElementsAre(42.5, 188.5, 124.5));
  EXPECT_THAT(
      values_of(conv(wave, floats({2, 1, 2}, {1, 2, 3, 4}), {}, {.dilation = {2}, .groups = 2})),
      ElementsAre(7, 10, 150, 220));
  const Tensor image = reshape(arange(6, DType::f32), {1, 1, 2, 3});
  EXPECT_THAT(values_of(conv(image, floats({1, 1, 2, 2}, {1, 10, 100, 1000}))),
              ElementsAre(4310, 5421));
}

TEST(Ops, RopePairsFeaturesInBothWays) {
  // The first pair turns a quarter, the second not at all, and the fifth feature is in no pair.
  const Tensor x = floats({5}, {1, 2, 3, 4, 5});
  const Tensor cosines = floats({2}, {0, 1}), sines = floats({2}, {1, 0});
  EXPECT_THAT(values_of(rope(x, cosines, sines, RopePairs::half_split)),
              ElementsAre(-3, 2, 1, 4, 5));
  EXPECT_THAT(values_of(rope(x, cosines, sines, RopePairs::adjacent)), ElementsAre(-2, 1, 3, 4, 5));
}

TEST(Ops, AttentionMasks) {
  // With equal scores, each query gives the mean of the values that it sees.
  const Tensor q = full({1, 1, 2, 1}, 0), v = floats({1, 1, 4, 1}, {1, 3, 8, 20});
  const auto means = [&](const AttentionOptions& options) {
    return values_of(attention(q, v, v, options));
  };
  EXPECT_THAT(means({}), near({8, 8}));
  EXPECT_THAT(means({.mask = Mask::causal}), near({4, 8}));
  EXPECT_THAT(means({.mask = Mask::sliding_window, .window = 2}), near({5.5, 14}));
  EXPECT_THAT(means({.mask = Mask::causal, .key_lengths = ints({1}, {1})}), near({0, 1}));
  EXPECT_THAT(means({.key_mask = ints({1, 4}, {0, 1, 0, 1}) > 0}), near({11.5, 11.5}));
  EXPECT_THAT(means({.bias = log(floats({4}, {3, 1, 0, 0}))}), near({1.5, 1.5}));
}

TEST(Ops, AttentionScalesGroupsAndFollowsSlots) {
  const Tensor keys = floats({1, 1, 2, 4}, {0, 0, 0, 0, 1, 1, 0, 0});
  EXPECT_THAT(values_of(attention(full({1, 1, 1, 4}, 1), keys, floats({1, 1, 2, 1}, {0, 1}))),
              near({0.731059F}));
  const Tensor two_heads = floats({1, 2, 1, 1}, {5, 7});
  EXPECT_THAT(values_of(attention(full({1, 4, 1, 1}, 1), two_heads, two_heads)),
              near({5, 5, 7, 7}));
  const Tensor two_slots = floats({2, 1, 2, 1}, {1, 2, 10, 20});
  EXPECT_THAT(values_of(attention(full({1, 1, 1, 1}, 0), two_slots, two_slots,
                                  {.slots = ints({1, 2}, {1, 0})})),
              near({6}));
}

TEST(Ops, IndexingAndLayout) {
  const Tensor x = reshape(arange(6, DType::f32), {2, 3});
  EXPECT_THAT(values_of(gather(x, ints({2}, {2, 0}), 1)), ElementsAre(2, 0, 5, 3));
  EXPECT_THAT(values_of(take_along(x, ints({2, 1}, {2, 0}), 1)), ElementsAre(2, 3));
  EXPECT_THAT(values_of(swap_axes(x, 0, 1)), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(values_of(flip(slice(x, 1, 0, 3, 2), 0)), ElementsAre(3, 5, 0, 2));
  EXPECT_THAT(values_of(pad(x, 1, 1, 0, 9)), ElementsAre(9, 0, 1, 2, 9, 3, 4, 5));
  EXPECT_THAT(values_of(cache_write(state("cache", DType::f32, {2, 1, 3, 1}),
                                    floats({1, 1, 2, 1}, {7, 8}), ints({1}, {1}), ints({1}, {1}))),
              ElementsAre(0, 0, 0, 0, 7, 8));
}

TEST(Ops, ErrorsGiveTheOpTheRuleAndTheOperands) {
  const Tensor weight =
      cast(constant(Array(DType::f16, {4, 5}), "layers.0.fc1.weight"), DType::f32);
  EXPECT_THAT(error_of([&] { linear(any({2, 3}), weight); }),
              AllOf(HasSubstr("linear: needs x [..., in]"), HasSubstr("f32[2, 3] x"),
                    HasSubstr("f32[4, 5] layers.0.fc1.weight")));
  const std::vector<std::pair<std::function<void()>, std::string>> cases{
      {[] { any({2, 3}) + any({4}); }, "add: the shapes do not broadcast"},
      {[] { matmul(any({2, 3}), any({4, 2})); }, "with one k"},
      {[] { reshape(any({2, 3}), {4}); }, "6 elements do not fill [4]"},
      {[] { reshape(any({2, 3}), {-1, -1}); }, "no size in place of one -1"},
      {[] { transpose(any({2, 3}), {0, 0}); }, "each axis once"},
      {[] { slice(any({2, 3}), 1, 1, 4); }, "end <= 3"},
      {[] { sum(any({2, 3}), {2}); }, "there is no axis 2"},
      {[] { expand(any({2, 3}), {4, 3}); }, "only axes of size 1"},
      {[] { concat({any({2, 3}), any({3, 2})}, 0); }, "differ only along axis 0"},
      {[] { gather(any({2, 3}), any({1})); }, "indices must be integers"},
      {[] { any({-1, 3}); }, "has a negative size"},
      {[] { any({2}, DType::u8) + 300; }, "u8 cannot hold 300"},
      {[] { exp(Tensor()); }, "absent"},
      {[] { conv(any({1, 2, 3}), any({1, 2, 5})); }, "kernel is larger"},
      {[] { rope(any({4}), any({3}), any({3})); }, "3 pairs need 6 features"},
      {[] { attention(any({1, 3, 1, 4}), any({1, 2, 1, 4}), any({1, 2, 1, 4})); }, "cannot share"},
      {[] { cache_write(any({1, 1, 1, 1}), any({1, 1, 1, 1}), any({1}, DType::i32)); },
       "must be a state"},
  };
  for (const auto& [call, message] : cases) EXPECT_THAT(error_of(call), HasSubstr(message));
}

}  // namespace
}  // namespace warploom::test
