// Each op of the library, built once with named sizes, against the f64 evaluation of a graph that
// was built for each size. tests/python/test_ops.py has their values against NumPy's.

#include "backends/backend_test.h"
#include "ir/evaluate.h"
#include "warploom/function.h"
#include "warploom/ops/all.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Outputs = std::vector<Tensor>;

class OpLibrary : public BackendTest {
 protected:
  /// `build` is given x [2, 4, h, w].
  void check_ops(Outputs (*build)(const Tensor& x)) {
    const auto graph_for = [&](const Dim& h, const Dim& w) {
      Graph graph;
      for (const Tensor& y : build(input("x", DType::f32, {2, 4, h, w}))) {
        graph.output(std::to_string(graph.outputs().size()), y);
      }
      return graph;
    };
    const Function function(graph_for("h", "w"), device(),
                            {.precision = Precision::f32, .verify_passes = true});
    std::vector<Shape> shapes{{2, 4, 7, 10}};
    // A software Vulkan driver is slow to compile for more.
    if (GetParam() != "vulkan") shapes.push_back({2, 4, 12, 5});
    for (const Shape& shape : shapes) {
      const NamedArrays inputs{{"x", random_floats(shape, 1)}};
      const NamedArrays actual = function(inputs);
      for (const auto& [name, wanted] : ir::evaluate(graph_for(shape[2], shape[3]), inputs)) {
        ASSERT_EQ(to_string(actual.at(name).type()), to_string(wanted.type())) << name;
        EXPECT_LE(relative_error(actual.at(name), wanted),
                  is_float(wanted.dtype()) ? f32_tolerance : 0)
            << "output " << name << " for " << to_string(shape);
      }
    }
  }
};
WARPLOOM_BACKEND_SUITE(OpLibrary);

TEST_P(OpLibrary, Math) {
  check_ops([](const Tensor& x) -> Outputs {
    const Tensor y = flip(x, 0), unit = x / (1 + abs(x)), n = cast(x * 3, DType::i32);
    return {sign(x),
            square(x),
            reciprocal(x),
            clip(x, -0.5, y),
            trunc(x * 4),
            remainder(x, 0.5),
            floor_divide(x, -0.5),
            remainder(n, -3),
            floor_divide(n, 2),
            integer_power(n, abs(n)),
            expm1(x),
            log1p(unit),
            log2(abs(x)),
            log10(abs(x)),
            logaddexp(x, y),
            erfinv(unit),
            tan(unit),
            asin(unit),
            acos(unit),
            atan(x),
            atan2(x, y),
            sinh(x),
            cosh(x),
            asinh(x),
            acosh(2 + abs(x)),
            atanh(unit),
            degrees(x),
            radians(x),
            logical_xor(x > 0, y > 0),
            isnan(log(x)),
            isinf(x / trunc(x)),
            isfinite(log(x)),
            isclose(x, y, 0.5),
            nan_to_num(log(trunc(x)), 1, 2, 3)};
  });
}

TEST_P(OpLibrary, Activations) {
  check_ops([](const Tensor& x) -> Outputs {
    return {relu6(x * 4),  leaky_relu(x),  elu(x),         celu(x, 2), selu(x),
            softplus(x),   softsign(x),    log_sigmoid(x), mish(x),    hard_sigmoid(x),
            hard_swish(x), hard_shrink(x), soft_shrink(x), glu(x, 1),  log_softmax(x)};
  });
}

TEST_P(OpLibrary, Reductions) {
  check_ops([](const Tensor& x) -> Outputs {
    return {prod(x, {2}),
            all(x > -1, {3}),
            any(x > 1, {0, 2}, true),
            logsumexp(x, {2, 3}),
            median(x, {3}),
            variance(x, {2}, true, 1),
            stddev(x, {1, 3}),
            vector_norm(x, {2}, false, 3),
            argmin(x, 2),
            cumsum(x, 2),
            cumprod(x, 3),
            cummin(x, 0),
            cummax(x, 2),
            logcumsumexp(x, 3)};
  });
}

TEST_P(OpLibrary, Shapes) {
  check_ops([](const Tensor& x) -> Outputs {
    using enum PadMode;
    const Dim &h = x.dim(2), &w = x.dim(3);
    const Tensor shuffled = pixel_shuffle(x, 2);
    return {meshgrid({linspace(-1, 2, h), linspace(0, 1, w)})[0],
            stack(unstack(x, 1), -1),
            unflatten(flatten(move_axis(x, 1, -1), 1, 2), 1, {w, h}),
            split(x, {2, h - 2}, 2)[1],
            tile(x, {2, 1}),
            repeat(x, 3, 2),
            repeat_each(x, arange(h) % 3, w, 2),
            roll(x, -3, 3),
            pad(x, 2, 2, 1, edge),
            pad(x, 3, 1, w + 4, reflect),
            pad(x, 3, 3, 0, symmetric),
            pad(x, 2, 1, 2, wrap),
            sliding_windows(x, 3, 3, 2),
            shuffled,
            pixel_unshuffle(shuffled, 2)};
  });
}

TEST_P(OpLibrary, IndexingAndSorting) {
  check_ops([](const Tensor& x) -> Outputs {
    const Tensor whole = cast(x, DType::i32), order = argsort(x, 2),
                 start = argmax(sum(x, {0, 2, 3}), 0);
    const Tensor tuples = cast(slice(x, 3, 0, 2) > 0, DType::i32) - 1,
                 corner = slice(slice(x, 2, 0, 2), 3, 0, 1);
    const Counted places = nonzero(whole);
    const Unique values = unique(flatten(whole), 0, false),
                 rows = unique(slice(slice(x, 3, 0, 1), 1, 0, 2) > 0, 2);
    return {put_along(x, order, x, 2),
            scatter(x, arange(x.dim(3)) / 2, x, 3, {ScatterMode::add}),
            gather_nd(x, tuples, 2, true),
            scatter_nd(x, tuples + 1, 7),
            slice_update(x, corner, {0, 0, 1, 3}),
            dynamic_slice(x, 2, start, 2),
            dynamic_slice_update(x, slice(x, 2, 0, 2), 2, start),
            one_hot(order, x.dim(2), 1),
            places.values,
            places.count,
            sort(x, 3, true),
            top_k(x, 3, 2).values,
            top_k(x, x.dim(3) / 2).indices,
            partition(x, 2),
            argpartition(x, 2),
            searchsorted(sort(x), flip(x, 0)),
            values.values,
            values.first,
            values.inverse,
            values.counts,
            values.count,
            rows.inverse};
  });
}

TEST_P(OpLibrary, Random) {
  check_ops([](const Tensor& x) -> Outputs {
    const Tensor key = split_key(argmax(flatten(x), 0))[1];
    const Dims& shape = x.dims();
    return {random_uniform(key, shape, -1, 3), random_integers(key, shape, -5, x.dim(2)),
            random_normal(key, shape),         random_gumbel(key, shape),
            random_laplace(key, shape),        random_truncated_normal(key, shape, -1, 2),
            random_bernoulli(key, sigmoid(x)), random_categorical(key, x),
            random_permutation(key, x.dim(3))};
  });
}

TEST_P(OpLibrary, LinearAlgebra) {
  check_ops([](const Tensor& x) -> Outputs {
    const Tensor vectors = slice(x, 3, 0, 3), row = sum(x, {0, 1, 2});
    const Tensor matrices = flip(slice(vectors, 2, 0, 3) + 4 * eye(3, 3), 2);
    return {einsum("bchw,bdhv->bwv", {x, x}),
            einsum("...ii", {matmul(x, swap_axes(x, 2, 3))}),
            tensordot(x, x, {1, 2}, {1, 2}),
            inner(x, row),
            outer(row, row),
            kron(row, vectors),
            cross(vectors, flip(vectors, 0)),
            hadamard_transform(move_axis(x, 1, -1)),
            tri(x.dim(2), x.dim(3), 1),
            tril(x, -1),
            triu(x, 2),
            diagonal(x, 1),
            trace(x, -2),
            diag(row, -1),
            det(matrices),
            inverse(matrices),
            solve(matrices, slice(x, 2, 0, 3))};
  });
}

TEST_P(OpLibrary, Decompositions) {
  check_ops([](const Tensor& x) -> Outputs {
    const Tensor gram = matmul(x, swap_axes(x, 2, 3)) + 4 * eye(x.dim(2), x.dim(2));
    const Tensor square = slice(slice(x, 2, 0, 4), 3, 0, 4);
    const Lu triangles = lu(x);
    return {cholesky(gram),
            qr(x).q,
            qr(x, true).r,
            triangles.rows,
            triangles.lower,
            triangles.upper,
            eigvalsh(gram),
            eigh(square).vectors,
            as_real(eig(square).vectors),
            svd(x).u,
            svd(x, true).vt,
            pinv(x),
            solve(gram, x),
            solve_triangular(gram, x, true),
            slogdet(gram).log_abs,
            det(square),
            matrix_norm(x, MatrixNorm::nuclear),
            random_multivariate_normal(random_key(1), sum(square, {3}), square, {3, 1, 1})};
  });
}

TEST_P(OpLibrary, Signals) {
  check_ops([](const Tensor& x) -> Outputs {
    const Complex z(x, flip(x, 0));
    const Tensor window = hamming_window(6), filter = constant(random_floats({4}, 2));
    return {as_real(sqrt(exp(z) / z + log(z))),
            as_real(fftn(z, {2, 3})),
            irfftn(rfftn(x, {1, 3}) * 2, x.dim(3), {1, 3}),
            fftshift(x, {2, 3}),
            fftfreq(x.dim(2)),
            blackman_window(x.dim(3)),
            bartlett_window(x.dim(2), false),
            istft(stft(flatten(x, 2, 3), window, 4), window, 4),
            convolve(x, filter, ConvolveMode::same),
            diff(x, 2, 2),
            dilate(x, 3, 2),
            as_strided(x, {3, x.dim(3)}, {x.dim(2), 2}, 1)};
  });
}

TEST_P(OpLibrary, IndexedProductsAndNorms) {
  check_ops([](const Tensor& x) -> Outputs {
    const Tensor y = swap_axes(x, 2, 3), choices = argmax(flatten(x, 2, 3), 2) % 3;
    const Tensor channels = mean(x, {0, 2, 3}), matrix = sum(x, {0, 1});
    const Tensor experts = constant(random_floats({3, 5, 32}, 2));
    const Tensor mask = slice(slice(x, 2, 0, x.dim(2), 3), 3, 0, x.dim(3), 3) > 0;
    return {gather_matmul(x, y, choices, choices + 4),
            gather_linear(tile(slice(x, 3, 0, 4), {8}), experts, choices),
            block_masked_matmul(x, y, 3, {.a = mask}),
            segmented_matmul(matrix, swap_axes(matrix, 0, 1), stack({choices, choices + 2}, -1)),
            bilinear(channels, channels, constant(random_floats({3, 4, 4}, 3))),
            batch_norm(x, channels, abs(channels), channels, {}),
            local_response_norm(x, 2, 0.5),
            standardise(x, {2}),
            cosine_similarity(x, flip(x, 0)),
            alibi_bias(3, x.dim(2), x.dim(3)),
            sinusoidal_encoding(x, 6),
            reverse_prefixes(x, unflatten(choices, 1, {4, 1, 1}) + 2, 3),
            count_nonzero(x > 0, {2}),
            array_equal(x, y),
            to_fp8(x),
            from_fp8(to_fp8(x * 128))};
  });
}

TEST_P(OpLibrary, Pooling) {
  check_ops([](const Tensor& x) -> Outputs {
    const WindowOptions uneven{.stride = {2, 3}, .padding = {1, 1}, .ceil_mode = true};
    const WindowOptions dilated{.padding = {0, 1}, .padding_after = {2, 0}, .dilation = {2, 1}};
    const Dims sizes{x.dim(2), x.dim(3)};
    return {max_pool(x, {3, 2}, uneven),
            max_pool_indices(x, {2, 2}, dilated),
            max_unpool(max_pool(x, {2, 2}), max_pool_indices(x, {2, 2}), sizes),
            average_pool(x, {3, 2}, uneven),
            average_pool(x, {2, 2}, dilated, false),
            lp_pool(x, 3, {2, 3}),
            adaptive_average_pool(x, {3, 4}),
            adaptive_average_pool(x, {1, 1}),
            adaptive_max_pool(x, {9, 2}),
            col2im(im2col(x, {2, 3}, dilated), sizes, {2, 3}, dilated),
            conv(unsqueeze(x, 1), constant(random_floats({3, 1, 2, 3, 2}, 2)), {},
                 {.padding = {1, 0, 1}})};
  });
}

TEST_P(OpLibrary, Resampling) {
  check_ops([](const Tensor& x) -> Outputs {
    using enum Interpolation;
    const Dim &h = x.dim(2), &w = x.dim(3);
    const Tensor grid = affine_grid(slice(slice(sum(x, {1}), 1, 0, 2), 2, 0, 3) / 3, {w, 3});
    return {resize(x, {2 * h, 3 * w}, {nearest}),
            resize(x, {5, 9}, {nearest, Coordinates::asymmetric, Rounding::floor}),
            resize(x, {w, h}),
            rescale(x, {0.6, 1.5}, {cubic, Coordinates::align_corners}),
            resize(x, {3, 2}, {.antialias = true, .exclude_outside = true}),
            resize_axes(x, {{.axis = 3, .size = 6, .start = 0.4, .end = 1.2}},
                        {linear, Coordinates::tf_crop_and_resize}),
            grid_sample(x, grid),
            grid_sample(x, grid, {cubic, GridPadding::reflection, true})};
  });
}

TEST(OpLibraryRules, NameTheOpAndItsOperands) {
  const Tensor x = input("x", DType::f32, {2, "n", 5});
  EXPECT_THAT(error_of([&] { top_k(x, 6); }),
              AllOf(HasSubstr("top_k: k is 6"), HasSubstr("f32[2, n, 5] x")));
  EXPECT_THAT(error_of([&] { scatter(x, x, 1); }), HasSubstr("scatter: the"));
  EXPECT_THAT(error_of([&] { put_along(x, arange(3), 1, 0); }), HasSubstr("ranks must be equal"));
  EXPECT_THAT(error_of([&] { squeeze(x, 0); }), HasSubstr("does not have size 1"));
  EXPECT_THAT(error_of([&] { split(x, {1, 2}, 2); }), HasSubstr("does not add up to 5"));
  EXPECT_THAT(error_of([&] { max_pool(x, {6}); }), HasSubstr("max_pool: the kernel is larger"));
  EXPECT_THAT(error_of([&] { rescale(x, {0.1}); }), HasSubstr("from size 5 to 0"));
  EXPECT_THAT(error_of([&] { einsum("ab->a", {x}); }), HasSubstr("einsum: 'ab' does not fit"));
  EXPECT_THAT(error_of([&] { random_normal(x, {2}); }), HasSubstr("a key is an integer of rank 0"));
  EXPECT_THAT(error_of([&] { slice_update(x, x, {1}); }), HasSubstr("does not fit axis 0"));
}

}  // namespace
}  // namespace warploom::test
