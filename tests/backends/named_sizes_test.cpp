// One Function at many sizes, against the plain evaluation of a graph that was built for each.

#include <cmath>
#include <random>

#include "backends/backend_test.h"
#include "ir/evaluate.h"
#include "ir/rules.h"
#include "support/random_graph.h"
#include "warploom/function.h"
#include "warploom/sequence_ops.h"

namespace warploom::test {
namespace {

using Builder = std::function<Graph(const Dim& batch, const Dim& tokens)>;
using SizePairs = std::vector<std::pair<int, int>>;

Tensor matrix(const Shape& shape, std::uint32_t seed) {
  const auto fan_in = static_cast<float>(element_count(shape)) / static_cast<float>(shape[0]);
  return constant(random_floats(shape, seed, 1 / std::sqrt(fan_in)));
}

class NamedSizesTest : public BackendTest {
 protected:
  Function check_at(const Builder& build, const SizePairs& all,
                    Precision precision = Precision::f32) {
    CompileOptions options = CompileOptions::profile("decode", precision);
    options.verify_passes = true;
    Function function(build("batch", "tokens"), device(), options);
    const double tolerance = tolerance_of(operand_type(device(), options));
    for (const auto& [batch, tokens] : all) {
      SCOPED_TRACE(fmt::format("batch {}, tokens {}", batch, tokens));
      const Graph fixed = build(batch, tokens);
      NamedArrays inputs;
      for (const auto& [name, kind, type] : ports_of(fixed)) {
        if (kind != PortKind::output) inputs[name] = random_floats(type.shape, inputs.size());
      }
      const NamedArrays actual = function(inputs);
      for (const auto& [name, expected] : ir::evaluate(fixed, inputs)) {
        EXPECT_EQ(actual.at(name).type(), expected.type()) << name;
        if (expected.size() == 0) continue;
        EXPECT_LE(relative_error(actual.at(name), expected), tolerance) << name;
      }
    }
    return function;
  }
};
WARPLOOM_BACKEND_SUITE(NamedSizesTest);

Graph transformer_layer(const Dim& batch, const Dim& tokens) {
  const Tensor x = input("x", DType::f32, {batch, tokens, 64});
  const Tensor mask = input("mask", DType::f32, {batch, 1, 1, tokens});
  const Tensor h = layer_norm(x + slice(matrix({300, 64}, 1), 0, 0, tokens), {}, {}, 1e-5);
  const auto heads = [&](std::uint32_t seed) {
    return swap_axes(reshape(linear(h, matrix({64, 64}, seed)), {batch, tokens, 2, 32}), 1, 2);
  };
  const Tensor mixed = attention(heads(2), heads(3), heads(4), {.bias = mask});
  const Tensor y = x + linear(reshape(swap_axes(mixed, 1, 2), x.dims()), matrix({64, 64}, 5));
  const Tensor z = y + linear(gelu(linear(y, matrix({96, 64}, 6))), matrix({64, 96}, 7));
  return Graph().output("z", z).output("pooled", sum(z, {1}) / max(tokens, 1) + 3);
}

TEST_P(NamedSizesTest, ATransformerIsCompiledOnceForAllOrdinarySizes) {
  const SizePairs sizes{{3, 37}, {2, 64}, {5, 19}, {2, 150}, {4, 32}, {2, 96}};
  for (const Precision precision : {Precision::f32, Precision::automatic}) {
    const FunctionCounts counts = check_at(transformer_layer, sizes, precision).counts();
    EXPECT_EQ(counts.compilations, 1);
    EXPECT_EQ(counts.memory_plans, 6);
  }
}

TEST_P(NamedSizesTest, FewRowsAreRightAtEveryCount) {
  check_at(transformer_layer, {{2, 3}, {2, 8}, {3, 3}, {3, 6}, {2, 2}}, Precision::f16);
}

TEST_P(NamedSizesTest, SizesOfZeroAndOneAreRight) {
  check_at(transformer_layer, {{1, 1}, {2, 5}, {1, 5}, {2, 1}, {0, 5}, {2, 0}, {3, 2}});
}

TEST_P(NamedSizesTest, WorkOnSizesAloneIsDoneOnceForEach) {
  const auto build = [](const Dim& batch, const Dim& tokens) {
    const Tensor places = arange(tokens, DType::f32);
    const Tensor codes = sin(unsqueeze(places, 1) * (arange(256, DType::f32) / 256));
    const Tensor table = linear(codes, matrix({256, 256}, 1));
    const Tensor x = input("x", DType::f32, {batch, tokens, 256});
    return Graph().output("y", x * table).output("total", sum(exp(-places), {0}));
  };
  const Function function = check_at(build, {{2, 40}, {2, 40}, {3, 9}, {2, 40}, {0, 5}, {2, 0}});
  for (const KernelProfile& kernel : function.profile({{"x", random_floats({2, 40, 256}, 1)}})) {
    EXPECT_THAT(kernel.description, testing::Not(testing::ContainsRegex("matmul|sin|exp")));
  }
  const Array x = random_floats({2, 40, 256}, 1);
  for (const KernelProfile& kernel : Function(build(2, 40), device()).profile({{"x", x}})) {
    EXPECT_THAT(kernel.description, testing::Not(testing::ContainsRegex("matmul|sin|exp")));
  }
}

TEST_P(NamedSizesTest, AProgramForGivenSizesIsRemembered) {
  const Function function(transformer_layer("batch", "tokens"), device());
  const NamedArrays inputs{{"x", random_floats({2, 7, 64}, 1)},
                           {"mask", random_floats({2, 1, 1, 7}, 2)}};
  const Array planned = function.plan({{"batch", 2}, {"tokens", 7}})(inputs).at("z");
  function.plan({{"batch", 3}, {"tokens", 11}});
  EXPECT_EQ(function.counts().compilations, 1);
  for (int i = 0; i < 2; ++i) {
    EXPECT_LE(relative_error(function.at({{"batch", 2}, {"tokens", 7}})(inputs).at("z"), planned),
              tolerance_of(operand_type(device(), {})));
  }
  EXPECT_EQ(function.counts().compilations, 2);
}

TEST_P(NamedSizesTest, AGrowingCacheStartsEmpty) {
  const auto build = [](const Dim& past, const Dim& tokens) {
    const Tensor x = input("x", DType::f32, {1, 4, tokens, 16});
    const Tensor angles = unsqueeze(arange(tokens) + past, 1) * (arange(8) * 0.01);
    const Tensor turned = rope(x, cos(angles), sin(angles));
    const Tensor keys =
        concat({input("keys", DType::f32, {1, 2, past, 16}), slice(turned, 1, 0, 2)}, 2);
    return Graph()
        .output("y", attention(turned, keys, keys, {.mask = Mask::causal}))
        .output("keys", keys);
  };
  SizePairs sizes{{0, 20}};
  for (int past = 20; past < 30; ++past) sizes.emplace_back(past, 1);
  sizes.insert(sizes.end(), {{700, 1}, {30, 40}});
  EXPECT_LE(check_at(build, sizes).counts().compilations, 3);
  check_at(build, sizes, Precision::automatic);
}

TEST_P(NamedSizesTest, ConvolutionsTakeAnyHeightAndWidth) {
  const auto build = [](const Dim& height, const Dim& width) {
    const Tensor x = input("x", DType::f32, {1, 16, height, width});
    Tensor y = conv(x, matrix({16, 16, 3, 3}, 1), {}, {.stride = {2, 2}, .padding = {1, 1}});
    y = conv(group_norm(y, 2, {}, {}, 0.1), matrix({16, 1, 3, 3}, 2), {},
             {.padding = {1, 1}, .groups = 16});
    y = conv_transpose(relu(y), matrix({16, 16, 4, 4}, 3), {},
                       {.stride = {2, 2}, .padding = {1, 1}});
    return Graph().output("y", x + slice(slice(y, 2, 0, height), 3, 0, width));
  };
  const SizePairs sizes{{13, 21}, {9, 10}, {8, 8}, {17, 6}, {2, 3}};
  check_at(build, sizes);
  check_at(build, sizes, Precision::automatic);
}

TEST_P(NamedSizesTest, WorkOnNothingHasItsUsualMeaning) {
  const auto build = [](const Dim& batch, const Dim& tokens) {
    const Tensor x = input("x", DType::f32, {batch, tokens, 4});
    const RnnResult last = gru(x, {.input = matrix({1, 9, 4}, 1), .hidden = matrix({1, 9, 3}, 2)},
                               {.initial_hidden = full({1, batch, 3}, 0.5)});
    return Graph()
        .output("sum", sum(x, {1}) + 1)
        .output("max", max(x, {1}))
        .output("product", matmul(swap_axes(x, 1, 2), x) + 1)
        .output("hidden", last.hidden);
  };
  const Function function = check_at(build, {{2, 3}, {2, 0}, {0, 3}});
  const NamedArrays empty = function({{"x", Array(DType::f32, {2, 0, 4})}});
  EXPECT_THAT(empty.at("sum").values<float>(), testing::Each(1));
  EXPECT_THAT(empty.at("max").values<float>(), testing::Each(-INFINITY));
  EXPECT_THAT(empty.at("product").values<float>(), testing::Each(1));
  EXPECT_THAT(empty.at("hidden").values<float>(), testing::Each(0.5));
}

TEST_P(NamedSizesTest, NewSizesSoonGenerateNoCode) {
  if (GetParam().starts_with("cpu")) GTEST_SKIP() << "the CPU generates no code";
  int compiled = 0;
  const TemporaryFolder empty_cache;
  DeviceOptions options{.cache = {.folder = empty_cache.path()}};
  options.reporter = {
      {}, [&](const Progress& progress) { compiled += progress.task == "compiling" ? 1 : 0; }};
  const Graph graph = transformer_layer("batch", "tokens");
  const Device fresh(GetParam(), options);
  Function function(graph, fresh);
  const auto call = [&](int batch, int tokens) {
    function({{"x", random_floats({batch, tokens, 64}, 1)},
              {"mask", random_floats({batch, 1, 1, tokens}, 2)}});
  };
  for (const int tokens : {33, 34, 36, 40}) call(tokens / 10, tokens);
  EXPECT_GT(std::exchange(compiled, 0), 0);
  for (int tokens = 17; tokens < 64; tokens += 3) call(2 + tokens % 3, tokens);
  EXPECT_EQ(compiled, 0);
  if (GetParam() != "cuda") return;

  // Only the sum over the tokens has another kernel for so few.
  function = Function(Graph().output("z", graph.outputs().front().tensor), fresh);
  call(2, 33);
  compiled = 0;
  call(2, 5);
  EXPECT_EQ(compiled, 0);
}

TEST_P(NamedSizesTest, ASizeThatIsSeenOftenStaysRight) {
  const Tensor x = input("x", DType::f32, {"rows", 8});
  const Function function(Graph().output("y", sum(x, {0})), device());
  const NamedArrays inputs{{"x", Array({3, 8}, std::vector<float>(24, 2))}};
  for (int call = 0; call < 110; ++call)
    ASSERT_THAT(function(inputs).at("y").values<float>(), testing::Each(6));
  EXPECT_EQ(function.counts().compilations, GetParam().starts_with("cpu") ? 1 : 2);
}

/// Its choices depend on the seed alone, so it makes the same graph at every size.
Graph random_sized_graph(std::uint32_t seed, const Dim& batch, const Dim& tokens) {
  std::mt19937 generator(seed);
  const auto pick = [&](int count) { return static_cast<int>(generator() % count); };
  std::vector<Tensor> values{input("x", DType::f32, {batch, tokens, 4})};
  int growths = 0;
  const auto change = [&](const Tensor& x) {
    const int axis = pick(x.rank()), other = pick(x.rank());
    const Dim& size = x.dim(axis);
    const Tensor last = swap_axes(x, axis, -1);
    const int choice = pick(16);
    switch (choice >= 12 && ++growths > 2 ? pick(12) : choice) {
      case 0: return swap_axes(x, axis, other);
      case 1: return slice(x, axis, size / 3, size, 1 + pick(2));
      case 2: return flip(x, axis) + x * 0.5;
      case 3: return pad(x, axis, pick(3), 1, 0.5);
      case 4: return reshape(x, ir::with_size(Dims{x.dim(other), x.dim(other)}, pick(2), -1));
      case 5: return reshape(tanh(reshape(last, {-1})), x.dims());
      case 6: return softmax(x, axis) * size * 0.5;
      case 7: return x - mean(x, {axis}, true) * 0.5;
      case 8: return layer_norm(x, {}, {}, 0.5);
      case 9: return gather(x, (arange(size) * 5 + 1) % size, axis);
      case 10: return swap_axes(last + sin(arange(size) + tokens), axis, -1);
      case 11: return tanh(x) * max(x, {axis}, true);
      case 12: return concat({x, gelu(x)}, axis);
      case 13: return linear(unsqueeze(x, -1), matrix({3, 1}, seed));
      case 14: return expand(unsqueeze(x, 0), Dims{2} + x.dims());
      default: {
        const Tensor rows = tanh(reshape(last, {-1, size}));
        return matmul(rows, matmul(swap_axes(rows, 0, 1), rows)) / element_count(x.dims());
      }
    }
  };
  for (int i = 0; i < 14; ++i) {
    values.push_back(change(pick(4) == 0 ? values[pick(std::ssize(values))] : values.back()));
  }
  return Graph()
      .output("last", values.back() + 3)
      .output("other", values[pick(std::ssize(values))] + 3);
}

// Small sizes often coincide with each other and with the graph's own, which tries the guards.
TEST_P(NamedSizesTest, RandomGraphsMatchTheirEvaluation) {
  const std::uint32_t count = seed_count(GetParam().starts_with("cpu") ? 40 : 4);
  for (std::uint32_t seed = 0; seed < count && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 generator(seed);
    SizePairs sizes(8);
    for (auto& each : sizes) each = {1 + generator() % 4, 1 + generator() % 9};
    check_at([&](const Dim& batch,
                 const Dim& tokens) { return random_sized_graph(seed, batch, tokens); },
             sizes);
  }
}

}  // namespace
}  // namespace warploom::test
