// Sizes that span several blocks, which the op suite's f64 evaluation would take too long for.

#include <algorithm>
#include <limits>

#include "backends/backend_test.h"

namespace warploom::test {
namespace {

class CpuBlocking : public BackendTest {
 protected:
  Array run(const Tensor& y, const Array& x) const {
    return Executable(Graph().output("y", y), device())({{"x", x}}).at("y");
  }
};

INSTANTIATE_TEST_SUITE_P(Targets, CpuBlocking, testing::ValuesIn(cpu_names()),
                         [](const auto& backend) { return backend.param; });

TEST_P(CpuBlocking, ARowsProductDoesNotDependOnTheRowsBesideIt) {
  // Two blocks of rows and of depth; in f16 the rows are also staged, in two rounds.
  constexpr std::int64_t rows = 1301;
  constexpr std::int64_t depth = 803;
  const Tensor gate = weight({70, depth}, DType::f16);
  const Tensor up = weight({70, depth}, DType::f16);
  const Array values = random_floats({rows, depth}, 1);
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Array x = values.to(dtype);
    const Tensor all = input("x", dtype, {rows, depth});
    const auto last_rows = [&](std::int64_t count) {
      const Tensor h = cast(slice(all, 0, rows - count, rows), DType::f32);
      return run(swiglu(linear(h, gate), linear(h, up)), x);
    };
    const Array many = last_rows(rows);
    for (const std::int64_t count : {1, 5, 13, 700}) {
      const Array few = last_rows(count);
      EXPECT_TRUE(std::ranges::equal(few.values<float>(), many.values<float>().last(few.size())))
          << count << " rows of " << to_string(dtype);
    }
  }
}

TEST_P(CpuBlocking, EpiloguesInRegistersRoundAsSeparateLoopsDo) {
  // Whole panels, in two blocks of depth. Padding the result gives its rows a stride of their own.
  constexpr std::int64_t rows = 53, cols = 128, depth = 803;
  Array values = random_floats({rows, depth}, 1);
  values.mutable_values<float>()[depth] = std::numeric_limits<float>::quiet_NaN();
  const Tensor x = input("x", DType::f32, values.shape());
  const Tensor product = linear(x, weight({cols, depth}));
  const Tensor bias = weight({cols}), other_bias = weight({cols});
  const Tensor residual = slice(x, 1, 7, 7 + cols);
  for (const Tensor& y :
       {product + bias, relu(product), residual + product, relu(product + bias + residual),
        relu((residual + other_bias) + (bias + product)), product + residual + bias,
        pad(relu(product + bias), 1, 3, 5)}) {
    const Executable separate(Graph().output("y", y), device(),
                              {.fusion = FusionPolicy::named("none")});
    EXPECT_TRUE(
        std::ranges::equal(run(y, values).bytes(), separate({{"x", values}}).at("y").bytes()));
  }
}

TEST_P(CpuBlocking, ATaskWalksThroughBlocksOfColumnsAndOfDepth) {
  // Two blocks of columns for each task, the last of them short, in each of two parts.
  const Array values = random_floats({31, 790}, 1);
  const Tensor x = input("x", DType::f32, values.shape());
  const Tensor gate = weight({900, 790}, DType::bf16), up = weight({900, 790}, DType::bf16);
  const auto gated = [&](const Tensor& h) {
    return run(swiglu(linear(h, gate), linear(h, up)), values);
  };
  const Array all = gated(x), last = gated(slice(x, 0, 20, 31));
  EXPECT_TRUE(std::ranges::equal(last.values<float>(), all.values<float>().last(last.size())));
}

TEST_P(CpuBlocking, WindowsAreReadInRunsThatBlocksOfDepthCutThrough) {
  // Three runs of 270 in two blocks; with few rows and with many, whose strips span image rows.
  const Tensor filters = weight({5, 90, 3, 3});
  check(conv(floats({1, 90, 3, 4}), filters, {}, {.padding = {1, 1}}));
  check(conv(floats({2, 90, 7, 9}), filters, {}, {.stride = {2, 2}, .padding = {1, 1}}));
}

TEST_P(CpuBlocking, WinogradMatchesTheDirectConvolution) {
  // Several blocks of channels, patches and columns, each with a last one that is short.
  const Array values = random_floats({2, 19, 61, 144}, 1),
              filters = random_floats({70, 144, 3, 3}, 2);
  const Tensor x = transpose(input("x", DType::f32, values.shape()), {0, 3, 1, 2});
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Tensor w = cast(constant(filters.to(dtype)), DType::f32);
    const Tensor y = conv(x, w, {}, {.padding = {1, 1}});
    EXPECT_THAT(describe(Graph().output("y", y), device(), {}, CompileStage::fused),
                testing::HasSubstr("Winograd"));
    // A fourth line of zero taps changes no result, and is not a shape that Winograd takes.
    const Tensor direct = conv(pad(x, 2, 0, 1), pad(w, 2, 0, 1), {}, {.padding = {1, 1}});
    EXPECT_LT(relative_error(run(y, values), run(direct, values)), 3e-6);
  }
}

TEST_P(CpuBlocking, AnImageWithItsChannelsFirstIsTransposedOnceAndNotGathered) {
  const Tensor y = conv(floats({1, 16, 13, 14}), weight({4, 16, 3, 3}), {}, {.padding = {1, 1}});
  EXPECT_THAT(describe(Graph().output("y", y), device(), {}, CompileStage::fused),
              testing::HasSubstr("Winograd"));
  check(y);
}

TEST_P(CpuBlocking, AttentionFollowsScoresThatKeepRising) {
  // The bias lifts each block of keys above the last: by little in one head, by much in the other.
  const Tensor slopes = given(Array(Shape{2, 1, 1}, std::vector{0.02F, 0.1F}));
  const Tensor bias = cast(arange(300), DType::f32) * slopes;
  for (const std::int64_t queries : {2, 30}) {
    check(attention(floats({1, 2, queries, 8}), floats({1, 2, 300, 8}), floats({1, 2, 300, 8}),
                    {.bias = bias}));
  }
}

}  // namespace
}  // namespace warploom::test
