#include <limits>

#include "backends/backend_test.h"
#include "warploom/bitwise.h"

namespace warploom::test {
namespace {

using testing::HasSubstr;

class Regions : public BackendTest {};
WARPLOOM_BACKEND_SUITE(Regions);

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

TEST_P(Regions, UnaryOps) {
  const Tensor x = floats({3, 171}, DType::f32, 3);
  const Tensor positive = abs(x) + 0.01;
  check({-x, exp(x), log(positive), sqrt(positive), rsqrt(positive), sin(x), cos(x), tanh(x),
         erf(x), floor(x), ceil(x), round(x), relu(x), sigmoid(x), silu(x), gelu(x), gelu_tanh(x)});
}

TEST_P(Regions, ActivationsAtExtremes) {
  const Tensor x =
      given(Array({7}, std::vector{-200.F, -20.F, -1e-6F, 0.F, 20.F, 200.F, not_a_number}));
  const Tensor unbounded = given(Array({3}, std::vector{-infinity, 0.5F, infinity}));
  check({tanh(x), erf(x), sigmoid(x), silu(x), gelu(x), gelu_tanh(x), relu(x), exp(unbounded),
         tanh(unbounded), sigmoid(unbounded), erf(unbounded)});
}

TEST_P(Regions, BinaryOpsBroadcast) {
  const Tensor a = floats({2, 1, 37}), b = floats({5, 1});
  check({a + b, a - b, a * b, a / b, a % b, minimum(a, b), maximum(a, b), pow(abs(a), b), pow(a, 3),
         2 - a, swiglu(a, a + 1)});
}

TEST_P(Regions, ComparisonsAndLogic) {
  const Tensor a = integers({4, 19}, -2, 2), b = integers({19}, -2, 2), x = floats({4, 19});
  const Tensor flag = booleans({4, 1});
  check({equal(a, b), not_equal(a, b), a < b, a <= b, x > 0.5, x >= a, logical_and(flag, a < b),
         logical_or(flag, x < 0), logical_not(flag), where(flag, x, a), where(a < b, a, 7)});
}

TEST_P(Regions, IntegerArithmeticIsExact) {
  const Tensor a = integers({3, 50}, -100, 100), b = integers({50}, -3, 3);
  const Tensor wide = cast(a, DType::i64) * 1099511627776 + 1;
  check({a + b, a * b, a / b, a % b, -a, abs(a), minimum(a, b), wide * 513, wide / b,
         sum(wide, {1})});
}

TEST_P(Regions, NarrowIntegersWrap) {
  const Tensor a = integers({70}, -128, 127, DType::i8), b = integers({70}, 0, 255, DType::u8);
  check({(a * a) / 3, (b + b) / 2, a + b, cast(a, DType::u8)});
}

TEST_P(Regions, BitsOfEveryIntegerType) {
  for (const DType dtype : {DType::i8, DType::u8, DType::i16, DType::u16, DType::i32, DType::u32,
                            DType::i64, DType::u64}) {
    const Tensor a = cast(integers({70}, -30000, 30000), dtype);
    const Tensor b = cast(integers({70}, -3, 70), dtype);
    check({a & b, a | b, a ^ b, ~a, shift_left(a, b) / 3, shift_right(a, b), a * a / b, a % b,
           minimum(a, b), a < b, max(a, {0}), cast(a, DType::i32), cast(a, DType::f32)});
  }
}

TEST_P(Regions, UnsignedValuesPastTheRangeOfI64) {
  constexpr std::uint64_t top = std::uint64_t{1} << 63;
  const Array values({3}, std::vector<std::uint64_t>{top + 6, 7, ~std::uint64_t{0}});
  const Tensor x = input("x", DType::u64, {3});
  const NamedArrays results = Executable(Graph()
                                             .output("half", x / 2)
                                             .output("least", min(x, {0}))
                                             .output("signed", cast(x, DType::i64))
                                             .output("back", cast(cast(x, DType::f64), DType::u64)),
                                         device())({{"x", values}});
  const auto of = [&](const char* name) {
    const auto span = results.at(name).values<std::uint64_t>();
    return std::vector(span.begin(), span.end());
  };
  EXPECT_THAT(of("half"), testing::ElementsAre(top / 2 + 3, 3, top - 1));
  EXPECT_THAT(of("least"), testing::ElementsAre(7));
  EXPECT_THAT(of("back"), testing::ElementsAre(top, 7, ~std::uint64_t{0}));
  EXPECT_EQ(results.at("signed").values<std::int64_t>()[2], -1);
}

TEST_P(Regions, CastsBetweenAllTypes) {
  const std::vector types{DType::f32, DType::f16, DType::bf16, DType::i64,
                          DType::i32, DType::i16, DType::i8,   DType::u64,
                          DType::u32, DType::u16, DType::u8,   DType::boolean};
  for (const DType from : types) {
    const Tensor x = is_float(from) ? floats({45}, from, 30)
                                    : integers({45}, 0, from == DType::boolean ? 1 : 120, from);
    Graph graph;
    for (const DType to : types) graph.output(std::string(to_string(to)), cast(x, to));
    check(graph, {});
  }
}

TEST_P(Regions, HalfTypes) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Tensor x = floats({5, 64}, dtype), y = floats({64}, dtype);
    check({gelu(x) * y, softmax(x), layer_norm(x, y, y, 1e-5), sum(x, {0})});
  }
}

TEST_P(Regions, Reductions) {
  const Tensor x = floats({3, 5, 70});
  check({sum(x, {-1}), sum(x, {0, 2}, true), mean(x, {1}), max(x, {0}), min(x, {2}),
         mean(x + 1, {0, 1, 2}), argmax(x, -1), argmax(x, 1, true), sum(x > 0, {2}),
         max(integers({4, 9}, -50, -1), {1})});
}

TEST_P(Regions, ReductionsOfLongAndShortRows) {
  check({sum(floats({2, 20011}) + 1, {1}), max(floats({5003, 2}), {1}), softmax(floats({1, 9000})),
         sum(expand(floats({6, 1}), {6, 40}), {1}), sum(floats({6, 1}), {1})});
}

TEST_P(Regions, ReductionsCarryNaN) {
  const Tensor x = given(Array({2, 3}, std::vector{1.F, not_a_number, 3.F, 4.F, 6.F, 6.F}));
  check({max(x, {1}), min(x, {1}), argmax(x, 1)});
}

TEST_P(Regions, SoftmaxOnAnyAxis) {
  const Tensor x = floats({3, 7, 33}, DType::f32, 30);
  check({softmax(x), softmax(x, 1), softmax(x, 0)});
}

TEST_P(Regions, Norms) {
  for (const std::int64_t width : {5, 96, 1280}) {
    const Tensor x = floats({2, 3, width}) + 3, gain = weight({width}, DType::f16);
    check({layer_norm(x, gain, weight({width}), 1e-5), layer_norm(x * 2, {}, {}, 1e-6),
           rms_norm(x, gain, 1e-6)});
  }
}

TEST_P(Regions, ResidualSumAndNorm) {
  const Tensor x = floats({50, 256}) + floats({50, 256});
  check({x * 2, rms_norm(x, {}, 1e-6) * (1 + floats({256})) + floats({256})});
}

TEST_P(Regions, Rope) {
  for (const RopePairs pairs : {RopePairs::half_split, RopePairs::adjacent}) {
    for (const std::int64_t count : {12, 5}) {
      const Tensor x = swap_axes(floats({2, 7, 3, 24}), 1, 2), angles = floats({2, 1, 7, count});
      check({rope(x, cos(angles), sin(angles), pairs),
             rope(rms_norm(x, weight({24}), 1e-6), cos(angles), sin(angles), pairs)});
    }
  }
}

TEST_P(Regions, Layouts) {
  const Tensor x = floats({4, 6, 10});
  check({x, reshape(x, {8, -1}), transpose(x, {2, 0, 1}), slice(x, 2, 1, 9, 3), flip(x, 1),
         expand(slice(x, 1, 2, 3), {2, 4, 5, 10}), concat({x, exp(x), slice(x, 1, 0, 1)}, 1),
         concat({x + 1, x * 2}, 0), pad(x, -1, 2, 3, -1), reshape(swap_axes(x, 1, 2), {4, 4, 15}),
         slice(reshape(swap_axes(x, 0, 2), {-1}), 0, 7, 100), arange(33) * 2, full({2, 3}, 1.5)});
}

TEST_P(Regions, RowsOfAWeight) {
  const Tensor table = constant(random_floats({40, 7}, 1)), x = floats({3, 7});
  const Tensor halves = constant(random_floats({40, 7}, 2).to(DType::f16));
  check({x + slice(table, 0, 5, 8), x + slice(table, 0, 1, 10, 3), x + slice(table, 0, 39, 40),
         x + cast(slice(halves, 0, 3, 6), DType::f32), linear(x, slice(table, 0, 9, 30)),
         concat({x, slice(table, 0, 4, 6)}, 0)});
}

TEST_P(Regions, WindowPartition) {
  const Tensor grid = layer_norm(floats({2, 6, 8, 16}), {}, {}, 1e-5);
  check(reshape(transpose(reshape(grid, {2, 2, 3, 2, 4, 16}), {0, 1, 3, 2, 4, 5}), {8, 12, 16}));
}

TEST_P(Regions, LargeTranspose) { check(swap_axes(floats({300, 257}), 0, 1) + 1); }

TEST_P(Regions, Gather) {
  const Tensor x = floats({9, 5, 40});
  check({gather(weight({100, 24}, DType::bf16), integers({2, 3}, 0, 99, DType::i64)) + floats({24}),
         gather(x, integers({4}, 0, 4), 1), gather(exp(x), integers({2, 17}, 0, 39), -1),
         take_along(x, argmax(x, -1, true), -1), take_along(x, integers({3, 1, 40}, 0, 8), 0),
         sum(gather(x, integers({6}, 0, 8)), {2})});
}

TEST_P(Regions, CacheWrites) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Tensor first =
        cache_write(cache({4, 2, 9, 8}, dtype), floats({2, 2, 3, 8}), ints({6, 1}), ints({3, 0}));
    const Tensor second = cache_write(first, floats({3, 2, 1, 8}) * 2, ints({0, 8, 4}));
    check(Graph().update(second), {});
  }
}

TEST_P(Regions, ReadsOfAStateSeeTheirOwnVersion) {
  const Tensor before = cache({3, 2, 4, 8});
  const Tensor after = cache_write(before, flip(before, 0) + 1, ints({0, 0, 0}));
  check({after - before, before * 2});

  const Tensor shuffled = cache({2, 1, 1, 64});
  check({cache_write(shuffled, floats({2, 1, 1, 64}), ints({0, 0}), ints({1, 0})), shuffled * 2});

  const Tensor row = cache({1, 1, 1, 64});
  const Tensor overwritten = cache_write(row, floats({1, 1, 1, 64}), ints({0}));
  check_half(overwritten + linear(row, weight({64, 64})));
}

TEST_P(Regions, IndicesOutOfRangeAreErrors) {
  EXPECT_THAT(run_error(gather(floats({5, 3}), ints({1, 5}))), HasSubstr("out of range"));
  EXPECT_THAT(run_error(gather(floats({5, 3}), ints({-1}))), HasSubstr("out of range"));
  const Tensor values = floats({1, 2, 2, 8});
  EXPECT_THAT(run_error(cache_write(cache({2, 2, 4, 8}), values, ints({3}))),
              HasSubstr("out of range"));
  EXPECT_THAT(run_error(cache_write(cache({2, 2, 4, 8}), values, ints({0}), ints({2}))),
              HasSubstr("out of range"));
  check(gather(floats({5, 3}), ints({0, 4})));
}

TEST_P(Regions, GroupNormAndUpsampling) {
  const Tensor image = floats({2, 12, 30, 22}) + 5;
  check({group_norm(image, 3, weight({12}), weight({12}), 1e-5),
         group_norm(floats({3, 8, 37}), 8, {}, {}, 1e-6),
         upsample_nearest(floats({2, 3, 4, 5}), 3)});
}

TEST_P(Regions, ValuesAreMadeWhereTheyAreCopiedTo) {
  const Tensor x = floats({4, 6, 16});
  const Tensor padded = pad(pad(layer_norm(x, {}, {}, 1e-5), 0, 1, 2), 1, 2, 1);
  const Tensor shuffled = swap_axes(reshape(concat({exp(x), -x}, 1), {2, 2, 3, 4, 16}), 1, 3);
  check({padded, linear(reshape(shuffled, {-1, 16}), weight({5, 16}))});
}

TEST_P(Regions, WorkOnWeightsAlone) {
  const Tensor a = weight({30, 20}, DType::f16), b = weight({30, 20});
  check({floats({20}) + exp(a) * b, matmul(a, swap_axes(b, 0, 1)), a, sum(weight({4}), {0}) * 2});
}

TEST_P(Regions, SinesAreRightAtEveryMagnitude) {
  if (!GetParam().starts_with("cpu")) GTEST_SKIP() << "a GPU uses its own library's";
  for (const float scale : {1e-6F, 3.F, 3000.F, 1e7F}) {
    const Tensor x = floats({501}, DType::f32, scale);
    check({sin(x), cos(x)});
  }
}

}  // namespace
}  // namespace warploom::test
