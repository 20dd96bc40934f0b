#include "backends/backend_test.h"

namespace warploom::test {
namespace {

class Matmuls : public BackendTest {};
WARPLOOM_BACKEND_SUITE(Matmuls);

TEST_P(Matmuls, LinearAtAwkwardSizes) {
  const std::vector<Shape> sizes{{1, 1, 1},    {1, 131, 64},  {2, 33, 7},     {5, 70, 264},
                                 {8, 48, 136}, {13, 65, 100}, {67, 129, 530}, {200, 24, 40}};
  for (const Shape& size : sizes) {
    check(linear(floats({size[0], size[2]}), weight({size[1], size[2]}), weight({size[1]})));
  }
}

TEST_P(Matmuls, NarrowWeightsLoseNothingAtF32) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const std::int64_t rows : {1, 3, 50}) {
      check(linear(floats({rows, 72}), weight({90, 72}, dtype), weight({90}, dtype)));
    }
  }
}

TEST_P(Matmuls, HalfPrecision) {
  for (const std::int64_t rows : {1, 5, 11, 150}) {
    const Tensor x = floats({rows, 128});
    const Tensor hidden =
        gelu(linear(x, weight({200, 128}, DType::f16), weight({200}, DType::f16)));
    check_half(x + linear(hidden, weight({128, 200}), weight({128})));
    check_half(linear(floats({rows, 37}), weight({51, 37}), weight({51}, DType::f16)));
  }
}

TEST_P(Matmuls, ALargeWeightIsNarrowedInPieces) {
  check(Graph().output("y", linear(floats({1, 1000}), weight({1100, 1000}))),
        {.precision = Precision::f16});
}

TEST_P(Matmuls, LongRowsOfFewResults) {
  check_half(linear(floats({2, 5120}), weight({24, 5120})));
  check(linear(floats({8, 9000}), weight({10, 9000})));
}

TEST_P(Matmuls, HalfTensors) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    check(matmul(floats({20, 32}, dtype), floats({32, 24}, dtype)));
    check(matmul(floats({20, 32}), floats({32, 24}, dtype)));
  }
}

TEST_P(Matmuls, BatchesBroadcast) {
  check({matmul(floats({2, 3, 5, 7}), floats({2, 3, 7, 4})),
         matmul(floats({2, 1, 20, 9}), floats({3, 9, 33})),
         matmul(floats({4, 6}), floats({3, 6, 2})), matmul(floats({2, 30, 8}), weight({2, 8, 40})),
         matmul(weight({12, 16}), floats({16, 18}))});
}

TEST_P(Matmuls, StridedOperands) {
  const Tensor x = floats({40, 48});
  check({matmul(swap_axes(x, 0, 1), x), matmul(x, swap_axes(x, 0, 1)),
         matmul(slice(x, 1, 1, 30), slice(x, 0, 3, 32)), matmul(flip(x, 1), weight({48, 9})),
         matmul(slice(x, 1, 0, 48, 2), weight({24, 20})),
         linear(reshape(swap_axes(floats({3, 5, 8}), 0, 1), {5, 24}), weight({7, 24})),
         matmul(expand(floats({1, 48}), {20, 48}), swap_axes(x, 0, 1))});
}

TEST_P(Matmuls, Integers) { check(matmul(integers({3, 4}, -9, 9), integers({2, 4, 5}, -9, 9))); }

TEST_P(Matmuls, Epilogues) {
  for (const std::int64_t tokens : {1, 2, 35}) {
    const Tensor x = floats({2, tokens, 40}), residual = exp(floats({2, tokens, 56}));
    const auto project = [&] { return linear(x * 2, weight({56, 40}), weight({56})); };
    check({gelu(project()), relu(project()), gelu_tanh(project()), (residual + project()) * 3,
           floats({2, tokens, 56}) + floats({2, 1, 56}) * project(), project() > 0,
           swap_axes(reshape(project(), {2, tokens, 7, 8}), 1, 2),
           project() + floats({2, tokens, 1}), slice(project(), -1, 28, 56), softmax(project())});
  }
}

TEST_P(Matmuls, ResidualStream) {
  for (const std::int64_t rows : {1, 90}) {
    Tensor x = floats({rows, 64}) * 2;
    for (int layer = 0; layer < 3; ++layer) {
      x = x +
          linear(layer_norm(x, weight({64}), weight({64}), 1e-5), weight({64, 64}), weight({64}));
    }
    check(tanh(x));
    check_half(tanh(x));
  }
}

TEST_P(Matmuls, GatedMlp) {
  for (const std::int64_t rows : {1, 4, 45}) {
    const Tensor x = rms_norm(floats({rows, 48}), weight({48}), 1e-6);
    const Tensor gated =
        swiglu(linear(x, weight({72, 48}), weight({72})), linear(x, weight({72, 48})));
    check(linear(gated, weight({48, 72})));
    check_half(linear(gated, weight({48, 72})));
  }
}

TEST_P(Matmuls, JoinedProjectionsOfDifferentWidths) {
  const Tensor x = floats({2, 9, 32});
  check({linear(x, weight({32, 32}), weight({32})), linear(x, weight({8, 32}, DType::f16)),
         linear(x, weight({11, 32}), weight({11}))});
}

TEST_P(Matmuls, ResultWrittenToACache) {
  for (const std::int64_t tokens : {1, 20}) {
    const Tensor keys = linear(floats({2, tokens, 16}), weight({24, 16}), weight({24}));
    check(cache_write(cache({3, 3, 25, 8}), swap_axes(reshape(keys, {2, tokens, 3, 8}), 1, 2),
                      ints({5, 0}), ints({2, 1})));
  }
}

TEST_P(Matmuls, JoinedProjectionsWrittenToCaches) {
  for (const std::int64_t rows : {1, 5}) {
    const Tensor x = floats({rows, 64}), starts = integers({rows}, 0, 6);
    const auto project = [&] { return linear(x, weight({72, 64}), weight({72})); };
    const auto write = [&] {
      return cache_write(cache({rows, 3, 7, 24}, DType::f16), reshape(project(), {rows, 3, 1, 24}),
                         starts);
    };
    const Tensor queries = project(), keys = write(), values = write();
    const Tensor mixed = attention(reshape(queries, {rows, 3, 1, 24}), keys, values);
    check(Graph().output("y", mixed).update(keys).update(values), {.precision = Precision::f16});
  }
}

TEST_P(Matmuls, TiedEmbedding) {
  const Tensor table = weight({90, 32});
  check_half(linear(gather(table, ints({3, 89})), table));
}

TEST_P(Matmuls, LookupsInAMatmulsWeight) {
  const Tensor exact_in_f16 = constant(random_floats({150, 24}, 1).to(DType::f16).to(DType::f32));
  for (const Tensor& table : {weight({150, 24}), weight({150, 24}, DType::bf16), exact_in_f16}) {
    const Tensor product = linear(floats({2, 24}), table), ids = ints({0, 63, 64, 149, 17});
    const Tensor rows = gather(table, ids), other = gather(weight({150, 24}), ids);
    check({product, rows, layer_norm(rows + other, {}, {}, 1e-5), slice(rows, 1, 3, 20, 2),
           gather(slice(table, 0, 10, 90), ints({79})), gather(table, ints({23, 1}), 1)});
    // The last panel has room for row 150.
    for (const int outside : {-1, 150}) {
      EXPECT_THAT(run_error(linear(gather(table, ints({outside})), table)),
                  testing::HasSubstr("out of range"));
    }
  }
}

TEST_P(Matmuls, Convolution) {
  const Tensor wave = floats({2, 6, 31}), image = floats({2, 4, 9, 11});
  const Tensor first = gelu(conv(wave, weight({16, 6, 3}), weight({16}), {.padding = {1}}));
  const Tensor second =
      conv(first, weight({8, 16, 3}), weight({8}), {.stride = {2}, .padding = {1}});
  check({second, conv(wave, weight({6, 1, 4}), {}, {.dilation = {2}, .groups = 6}),
         conv(image, weight({10, 2, 3, 2}), weight({10}),
              {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 3}, .groups = 2}),
         conv(image, floats({5, 4, 3, 3}), {}, {.stride = {3, 3}}),
         conv(image, weight({7, 4, 1, 1}))});
  check_half(second);
}

TEST_P(Matmuls, ConvolutionReadsItsWindowsInPlace) {
  const Tensor image = floats({2, 24, 13, 21});
  const Tensor wide = conv(image, weight({32, 24, 3, 3}), weight({32}), {.padding = {1, 1}});
  check_half(wide + conv(silu(wide), weight({32, 32, 3, 3}), {}, {.padding = {1, 1}}));
  check_half(conv(image, weight({3, 24, 3, 3}), weight({3}), {.stride = {2, 2}}));
  check_half(conv(image, weight({10, 24, 2, 3}), {}, {.padding = {2, 0}, .dilation = {2, 1}}));
}

TEST_P(Matmuls, TransposedConvolution) {
  const Tensor image = floats({2, 8, 5, 7});
  const Tensor doubled =
      conv_transpose(image, weight({8, 6, 2, 2}), weight({6}), {.stride = {2, 2}});
  check({gelu(doubled),
         conv_transpose(image, weight({8, 3, 3, 4}), weight({6}),
                        {.stride = {2, 3}, .padding = {1, 2}, .dilation = {2, 1}, .groups = 2},
                        {1, 2})});
  check_half(doubled);
}

}  // namespace
}  // namespace warploom::test
