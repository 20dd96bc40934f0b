// The kernels for sorting, scattering, scanning, random bits and boxes, against their definitions.

#include "ir/array_routines.h"

#include <cmath>

#include "backends/backend_test.h"
#include "ir/rules.h"
#include "ir/threshold.h"
#include "warploom/ops/all.h"

namespace warploom::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class ArrayRoutines : public BackendTest {
 protected:
  void check_all(const std::vector<Tensor>& outputs) {
    Graph graph;
    for (const Tensor& y : outputs) graph.output(std::to_string(graph.outputs().size()), y);
    check(graph, {.precision = Precision::f32});
  }

  Tensor list(const std::vector<float>& values) {
    return given(Array({std::ssize(values)}, values));
  }
};
WARPLOOM_BACKEND_SUITE(ArrayRoutines);

TEST_P(ArrayRoutines, ThresholdsByCountAndByWeight) {
  const auto threshold = [](const Tensor& keys, const Tensor& weights, const Tensor& targets) {
    return ir::make<ir::Threshold>({keys, weights, targets});
  };
  const Tensor keys = floats({6, 9001}), tied = cast(integers({6, 70}, -3, 3), DType::f32);
  const Tensor weights = cast(integers({6, 9001}, 0, 50), DType::f32);
  const Tensor counts = list({1, 40, 0, 70, 9001, 9002});
  check_all({threshold(keys, {}, counts), threshold(tied, {}, counts),
             threshold(keys, weights, list({1, 5000, 2e5, 1e9, NAN, -4}))});
}

TEST_P(ArrayRoutines, BitcastsReadTheSameBytes) {
  const Tensor x = floats({3, 6}), bytes = integers({5, 8}, 0, 100, DType::u8);
  check_all({bitcast(x, DType::i32) + 1, bitcast(swap_axes(x, 0, 1), DType::u8),
             bitcast(x, DType::i64), bitcast(floats({2, 7}, DType::bf16), DType::i8),
             bitcast(slice(flatten(bytes), 0, 1, 9), DType::i32), bitcast(bytes, DType::f16),
             bitcast(bytes, DType::u16), bitcast(booleans({4}), DType::i32)});
  EXPECT_THAT(error_of([&] { bitcast(floats({2, 3}), DType::i64); }),
              HasSubstr("the last axis has 12 bytes, and each i64 takes 8"));
  EXPECT_THAT(error_of([&] { bitcast(bytes, DType::boolean); }), HasSubstr("cannot read u8"));
}

TEST_P(ArrayRoutines, BitcastsKeepEveryBitOfANaN) {
  const Tensor words = input("words", DType::i32, {2});
  const Executable executable(Graph().output("halves", bitcast(words, DType::f16)), device());
  const Array given({2}, std::vector{0x7C017D55, 0x3C00});
  const Array halves = executable({{"words", given}}).at("halves");
  EXPECT_EQ(halves.shape(), Shape{4});
  EXPECT_TRUE(std::ranges::equal(halves.bytes(), given.bytes()));
}

TEST_P(ArrayRoutines, SortsRowsOfEveryLength) {
  std::vector<Tensor> outputs;
  for (const Shape& shape : {Shape{3, 1}, {700, 3}, {9, 100}, {2, 1024}, {3, 1025}, {1, 17000}}) {
    outputs.push_back(argsort(floats(shape), -1, shape[0] % 2 == 0));
  }
  check_all(outputs);
}

TEST_P(ArrayRoutines, SortsAreStableForEveryType) {
  const Tensor small = integers({2, 2500}, -20, 20);
  const Tensor large = cast(small, DType::i64) * (std::int64_t{1} << 40);
  const Tensor odd = list({NAN, 1, -0.F, infinity, 0, -NAN, -infinity, -0.F, 1, -1});
  check_all({argsort(small), argsort(small, -1, true), argsort(large, -1, true), argsort(small > 0),
             argsort(cast(large, DType::u64)), sort(floats({40, 3}, DType::f16), 0), argsort(odd),
             argsort(odd, 0, true), argsort(cast(odd, DType::f64))});
}

TEST_P(ArrayRoutines, TopKTakesTheEarlierOfEquals) {
  std::vector<Tensor> outputs;
  const Tensor x = floats({2, 24000}), ties = cast(integers({3, 5003}, 0, 50), DType::f32);
  for (const int k : {1, 7, 300, 1500}) {
    outputs.insert(outputs.end(), {top_k(x, k).indices, top_k(ties, k, -1, k < 100).indices});
  }
  outputs.push_back(top_k(arange(3000, DType::f32) + floats({1}), 20).indices);
  outputs.push_back(top_k(floats({5, 4, 3}), 2, 1).values);
  outputs.push_back(top_k(integers({30, 100}, -40, 40, DType::i64), 5).indices);
  check_all(outputs);
}

TEST_P(ArrayRoutines, ScattersCombineDuplicatesInEveryMode) {
  using enum ScatterMode;
  std::vector<Tensor> outputs;
  for (const ScatterMode mode : {replace, add, mul, min, max}) {
    outputs.push_back(scatter(floats({2, 50, 300}), integers({90}, -50, 49), floats({2, 90, 300}),
                              1, {mode, /*from_end=*/true}));
    outputs.push_back(put_along(integers({2, 9, 3}, -9, 9, DType::i64),
                                integers({2, 1500, 3}, 0, 8), integers({2, 1500, 3}, -3, 3) * 2 + 1,
                                1, {mode}));
  }
  check_all(outputs);
}

TEST_P(ArrayRoutines, ScattersTakeEveryTypeAndBroadcast) {
  const Tensor rows = integers({40}, 0, 6);
  check_all({scatter(booleans({7, 2}), rows, booleans({40, 2})),
             scatter(floats({7, 2}, DType::f16), rows, floats({40, 1}, DType::f16)),
             scatter(floats({7}, DType::f64), rows, 0.1, 0, {ScatterMode::add}),
             scatter(integers({7}, 0, 255, DType::u8), rows, 99, 0, {ScatterMode::add}),
             scatter(full({2}, 0), integers({20000}, 0, 1), 1, 0, {ScatterMode::add}),
             put_along(floats({3, 7, 2}), integers({3, 4, 1}, 0, 6), floats({4, 2}), 1),
             put_along(floats({3, 7, 2}), expand(integers({4, 2}, 0, 6), {3, 4, 2}), 5, 1),
             scatter_nd(floats({3, 7, 2}), integers({5, 2}, 0, 2), floats({5, 2})),
             scatter(floats({3, 2}), full({0}, 0, DType::i32), 1)});
}

TEST_P(ArrayRoutines, AScatterOutOfRangeIsAnError) {
  const Tensor x = floats({4, 3});
  EXPECT_THAT(run_error(scatter(x, ints({0, 4}), 1)), HasSubstr("out of range"));
  EXPECT_THAT(run_error(scatter(x, ints({-1}), 1)), HasSubstr("out of range"));
  EXPECT_THAT(run_error(scatter(x, ints({-5}), 1, 0, {.from_end = true})),
              HasSubstr("out of range"));
  EXPECT_THAT(run_error(put_along(x, unsqueeze(ints({0, 1, 4}), 0), 1, 0)),
              HasSubstr("out of range"));
  // As a position, (0, 3) would be (1, 0).
  EXPECT_THAT(run_error(scatter_nd(x, ints({0, 3}), 1)), HasSubstr("out of range"));
  EXPECT_THAT(run_error(gather_nd(x, ints({0, 3}))), HasSubstr("out of range"));
}

TEST_P(ArrayRoutines, ScansRunBothWaysAlongAnyAxis) {
  std::vector<Tensor> outputs;
  for (const auto scan : {cumsum, cumprod, cummin, cummax, logcumsumexp}) {
    outputs.push_back(scan(floats({2, 700}, DType::f32, 0.1F) + 1, 1, {.exclusive = true}));
    outputs.push_back(scan(floats({2, 35, 300}), 1, {.reverse = true}));
  }
  for (const auto scan : {cumsum, cumprod, cummin, cummax}) {
    outputs.push_back(scan(integers({67, 2}, -9, 9) * 2 + 1, 0, {true, true}));
  }
  outputs.push_back(cumsum(abs(floats({70000})), 0));
  outputs.push_back(cummax(list({1, NAN, 2}), 0));
  outputs.push_back(logcumsumexp(list({-infinity, -infinity, 500, 500, infinity, 1}), 0));
  check_all(outputs);
}

TEST_P(ArrayRoutines, RandomBitsAreThoseOfTheDefinition) {
  const Tensor key = given(Array(Shape{}, std::vector<std::int64_t>{-0x123456789ABCDEF}));
  check_all({random_bits(key, {7, 1001}), random_bits(fold_in(key, 3), {2}),
             cast(random_uniform(key, {999}) * 0x1p24, DType::i32)});
}

TEST(Philox, GivesItsAuthorsAnswerForZeros) {
  EXPECT_THAT(ir::philox(0, 0), ElementsAre(0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8));
}

TEST_P(ArrayRoutines, SuppressionKeepsTheSameBoxes) {
  // Whole corners, and a threshold that no ratio of their areas is near.
  const Tensor boxes = cast(integers({2, 600, 4}, 0, 12), DType::f32);
  const Tensor scores = cast(integers({2, 3, 600}, -50, 50), DType::f32);
  const Counted all = non_max_suppression(boxes, scores, {.iou_threshold = 0.3001});
  const Counted few = non_max_suppression(boxes, scores, {0.5001, 48, 9, /*centred=*/true});
  check_all({all.values, all.count, few.values, few.count});
}

TEST_P(ArrayRoutines, RoiAlignReachesPastTheEdges) {
  const Tensor x = floats({2, 5, 9, 11}), images = integers({6}, 0, 1);
  const Tensor corner = floats({6, 2}, DType::f32, 4) + 4;
  const Tensor boxes = concat({corner, corner + abs(floats({6, 2}, DType::f32, 9))}, 1);
  check_all({roi_align(x, boxes, images, 3, 2), roi_align(x, boxes, images, 2, 3, {0.5, 2, false}),
             roi_align(x, boxes, images, 2, 2, {.samples = 3, .takes_largest = true})});
  EXPECT_THAT(run_error(roi_align(x, boxes, images + 2, 2, 2, {.samples = 1})),
              HasSubstr("out of range"));
  EXPECT_THAT(run_error(roi_align(x, boxes * list({infinity}), images, 2, 2, {.samples = 1})),
              HasSubstr("out of range"));
}

TEST_P(ArrayRoutines, NoneFallsBackToTheHost) {
  const Tensor x = floats({2, 8, 4}), w = floats({1, 16, 4}), rows = ints({1, 0});
  Graph graph;
  for (const Tensor& y :
       {sort(x), cumsum(x, 1), scatter(x, rows, x), random_normal(sum(rows, {0}), {3}), rfft(x),
        lstm(x, {w, w}).output, non_max_suppression(x, swap_axes(x, 1, 2)).count,
        roi_align(unsqueeze(x, 1), floats({2, 4}), rows, 2, 2, {.samples = 2})}) {
    graph.output(std::to_string(graph.outputs().size()), y);
  }
  EXPECT_THAT(Executable(graph, device()).host_steps(), testing::IsEmpty());
}

}  // namespace
}  // namespace warploom::test
