// The work of convolutional networks, at sizes that leave parts of vectors, strips and tiles.

#include <limits>

#include "backends/backend_test.h"
#include "ir/evaluate.h"
#include "warploom/ops/activations.h"
#include "warploom/ops/math.h"
#include "warploom/ops/pooling.h"
#include "warploom/ops/quantised.h"
#include "warploom/ops/resampling.h"
#include "warploom/ops/shapes.h"

namespace warploom::test {
namespace {

using testing::HasSubstr;

class Images : public BackendTest {
 protected:
  /// [batch, channels, height, width], with the channels last in memory.
  Tensor image(const Shape& shape, float scale = 1) {
    const Tensor stored = floats({shape[0], shape[2], shape[3], shape[1]}, DType::f32, scale);
    return transpose(stored, {0, 3, 1, 2});
  }

  /// Only with every fusion: a filter's taps would otherwise be hundreds of kernels.
  void check_fused(const std::vector<Tensor>& outputs) {
    Graph graph;
    for (const Tensor& y : outputs) graph.output(std::to_string(graph.outputs().size()), y);
    check(graph, {.precision = Precision::f32});
  }

  static Tensor stored(const Tensor& x) { return transpose(x, {0, 2, 3, 1}); }

  Tensor depthwise(const Tensor& x, std::int64_t side, ConvOptions options) {
    options.groups = x.size(1);
    return conv(x, weight({x.size(1), 1, side, side}), weight({x.size(1)}), options);
  }
};
WARPLOOM_BACKEND_SUITE(Images);

TEST_P(Images, DepthwiseConvolutions) {
  for (const std::int64_t channels : {5, 12, 43}) {
    const Tensor x = image({2, channels, 5, 7}, 4);
    check_fused({stored(hard_swish(depthwise(x, 3, {.padding = {1, 1}}))),
                 stored(relu6(
                     depthwise(x, 3, {.stride = {2, 2}, .padding = {2, 1}, .dilation = {2, 1}})))});
  }
  // More taps than one formula holds; and rows that are cut into several tiles.
  const Tensor x = image({1, 19, 3, 5}), wide = image({1, 531, 3, 4});
  check_fused(
      {stored(x + depthwise(x, 7, {.padding = {3, 3}})), stored(silu(depthwise(wide, 2, {})))});
}

TEST_P(Images, GroupedAndNarrowConvolutions) {
  const Tensor x = image({2, 12, 7, 9}, 4);
  const Tensor skip = image({2, 21, 7, 9});
  const ConvOptions three_groups{.padding = {1, 1}, .groups = 3};
  check_fused(
      {stored(relu(conv(x, weight({21, 4, 3, 3}), weight({21}), three_groups) + skip)),
       stored(hard_swish(conv(x, weight({37, 12, 1, 1}), weight({37})))),
       stored(relu6(conv(floats({1, 3, 17, 15}), weight({51, 3, 3, 3}), {}, {.stride = {2, 2}}))),
       stored(gelu(conv(x, weight({24, 12, 3, 3}), weight({24}), {.padding = {1, 1}}))),
       stored(silu(conv(x, weight({19, 12, 1, 1})))),
       conv(floats({1, 3, 22, 18}), weight({9, 3, 2, 2}), weight({9}), {.stride = {2, 2}})});
}

TEST_P(Images, TapsThatOnlyMeetPaddingChangeNothing) {
  const Tensor x = constant(random_floats({1, 3, 4, 5}, 1)), filters = weight({2, 3, 3, 5});
  for (const std::int64_t gap : {2, 4, 5}) {
    ConvOptions options{.stride = {1, 2}, .dilation = {gap, gap}};
    const Tensor whole = conv(pad(pad(x, 2, gap, gap), 3, 2 * gap, 2 * gap), filters, {}, options);
    options.padding = {gap, 2 * gap};
    const Tensor y = conv(x, filters, {}, options);
    const Graph graph = Graph().output("y", y).output("whole", whole);
    const NamedArrays results = ir::evaluate(graph, {});
    EXPECT_LT(relative_error(results.at("y"), results.at("whole")), 1e-6) << gap;
    check_fused({conv(image(x.shape()), filters, {}, options)});
  }
}

TEST_P(Images, Pools) {
  for (const Tensor& x : {image({2, 11, 9, 13}), floats({1, 3, 9, 21})}) {
    const WindowOptions same{.stride = {1, 1}, .padding = {3, 3}};
    check_fused({stored(max_pool(x, {7, 7}, same)), average_pool(x, {7, 7}, same),
                 stored(max_pool(x, {3, 3}, {.stride = {2, 2}, .padding = {1, 1}}))});
  }
}

TEST_P(Images, ReductionsOverPlacesAndChannels) {
  const Tensor x = image({2, 19, 5, 7}), planes = floats({2, 7, 5, 9});
  const Tensor norms = sqrt(sum(x * x, {2, 3}, true));
  check_fused(
      {mean(x, {2, 3}), max(gelu(x), {2, 3}), min(x, {0, 2}),
       sum(unflatten(image({2, 18, 3, 5}), 1, {2, 9}) * floats({2, 2, 9, 1, 1}), {1}),
       stored(x * (norms / mean(norms, {1}, true))), softmax(planes, 1),
       swap_axes(layer_norm(swap_axes(planes, 1, 3), weight({7}), weight({7}), 1e-5), 1, 3)});
  // Several tasks share each column, and then several blocks of columns.
  const Tensor tall = floats({1701, 21}), wide = floats({67, 523});
  check_fused({mean(tall + 1, {0}), softmax(tall, 0), max(wide, {0}), softmax(wide, 0)});
}

TEST_P(Images, ANaNStaysInItsWindowsAndItsChannel) {
  Array values = random_floats({1, 6, 5, 9}, 1);
  values.mutable_values<float>()[67] = std::numeric_limits<float>::quiet_NaN();
  const Tensor x = transpose(given(values), {0, 3, 1, 2});
  for (const Tensor& y : {max_pool(x, {3, 3}, {.stride = {1, 1}}), max(x, {2, 3}),
                          relu6(depthwise(x, 3, {})), hard_swish(x * 2), silu(x * 2)}) {
    check_fused({isnan(y)});
  }
}

TEST_P(Images, RowsAreGatheredWhole) {
  const Tensor table = weight({23, 27}), ids = integers({3, 11}, 0, 22);
  check_fused(
      {mean(gather(table, ids), {1}),
       grid_sample(floats({2, 9, 5, 6}), floats({2, 4, 7, 2}, DType::f32, 0.7F)),
       resize(image({1, 10, 3, 5}), {7, 19}, {.interpolation = Interpolation::linear}),
       resize(floats({2, 3, 2, 9}), {5, 4}, {.interpolation = Interpolation::nearest}),
       stored(resize(image({1, 9, 3, 2}), {7, 5}, {.interpolation = Interpolation::cubic}))});
  const Tensor bad = ints({3, 23, 1});
  for (const Tensor& y : {sum(gather(table, bad), {0}), gather(table, bad) * 2,
                          gather(swap_axes(table, 0, 1) + floats({27, 23}), bad, 1)}) {
    EXPECT_THAT(run_error(y), HasSubstr("out of range"));
  }
}

TEST_P(Images, AValueThatIsPaddedOrJoinedHasOtherReadersToo) {
  const Tensor x = relu(conv(image({2, 5, 6, 7}), weight({12, 5, 1, 1}), weight({12})));
  const Tensor joined = concat({x, depthwise(x, 3, {.padding = {1, 1}})}, 1);
  const Tensor shuffled = flatten(swap_axes(unflatten(joined, 1, {2, 12}), 1, 2), 1, 2);
  const Tensor half = conv(slice(shuffled, 1, 12, 24), weight({12, 12, 1, 1}));
  check_fused({stored(concat({slice(shuffled, 1, 0, 12), half + x}, 1)), mean(x, {2, 3}),
               conv(x, weight({7, 12, 1, 1})), gather(stored(x), ints({5, 0}), 1)});
}

TEST_P(Images, ConvolutionsAndLinearsOnDequantisedCodes) {
  const auto number = [](auto value) { return constant(Array(Shape{}, std::vector{value})); };
  const auto filters = [&](const Shape& shape, int axis) {
    Shape each(shape.size(), 1);
    each[axis] = shape[axis];
    const Tensor scales = abs(weight(each)) / 50;
    return dequantise_affine(cast(round(weight(shape) * 256), DType::i8), scales, {});
  };
  const Tensor codes = integers({2, 9, 6, 7}, 0, 255, DType::u8);
  const Tensor x = dequantise_affine(codes, number(0.02F), number(std::uint8_t{113}));
  const Tensor rows = dequantise_affine(integers({5, 67}, -128, 127, DType::i8), number(0.1F), {});
  const std::vector<Tensor> products{
      conv(x, filters({19, 9, 3, 3}, 0), weight({19}), {.stride = {1, 2}, .padding = {1, 1}}),
      matmul(rows, filters({67, 17}, 1)), linear(rows, filters({21, 67}, 0), weight({21}))};
  check_fused(products);
  for (const Tensor& y : products) {
    if (!GetParam().starts_with("cpu")) break;
    EXPECT_THAT(describe(Graph().output("y", y), device(), {}, CompileStage::fused),
                HasSubstr("integer matmul"));
  }
  // Whole numbers are far from ties at this scale, and reach past both ends of the range.
  const Tensor scale = number(3.0F), whole = cast(integers({9, 21}, -900, 900), DType::f32);
  for (const Tensor& zero :
       {number(std::uint8_t{0}), number(std::uint8_t{7}), number(std::int8_t{-3})}) {
    const Tensor rounded =
        quantise_affine(where(whole > 800, std::numeric_limits<double>::quiet_NaN(), whole), scale,
                        zero, zero.dtype());
    check_fused({dequantise_affine(rounded, scale, zero)});
  }
}

}  // namespace
}  // namespace warploom::test
