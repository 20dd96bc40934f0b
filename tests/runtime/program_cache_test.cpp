#include <cmath>

#include "compile/pipeline.h"
#include "compile/report.h"
#include "runtime/compiler.h"
#include "runtime/graph_key.h"
#include "runtime/host_fallback.h"
#include "support/random_graph.h"
#include "support/support.h"
#include "warploom/function.h"
#include "warploom/nn.h"
#include "warploom/ops/sorting.h"

namespace warploom::test {
namespace {

using runtime::GraphKey;

Array ramp(const Shape& shape, float step) {
  std::vector<float> values(element_count(shape));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = std::sin(step * static_cast<float>(i * i % 97));
  return {shape, values};
}

struct Model {
  Graph graph() const {
    Tensor x = input("x", DType::f32, {1, "tokens", 32});
    for (int layer = 0; layer < 12; ++layer) {
      const auto project = [&](const Tensor& h, float salt) {
        return linear(h, constant(ramp({32, 32}, seed + salt + static_cast<float>(layer))));
      };
      const Tensor h = rms_norm(x, {}, epsilon) * constant(ramp({32}, small_seed));
      x = x +
          merge_heads(attention(split_heads(project(h, 0.1F), 2), split_heads(project(h, 0.2F), 2),
                                split_heads(project(h, 0.3F), 2), {.mask = Mask::causal}));
    }
    return Graph().output("y", sort(slice(x, 1, x.dim(1) / 2, x.dim(1))));
  }

  float seed = 1, small_seed = 1;
  double epsilon = 1e-5;
};

class ProgramCache : public testing::Test {
 protected:
  /// In a new Function and on a new device, as in another process.
  Array call(const Model& model, std::int64_t tokens, const CacheOptions& cache,
             const CompileOptions& options = {}) const {
    const Function function(model.graph(), Device("cpu", {.cache = cache}), options);
    return function({{"x", ramp({1, tokens, 32}, 0.7F)}}).at("y");
  }

  void expect_as_uncached(const Model& model, std::int64_t tokens,
                          const CompileOptions& options = {}) const {
    const Array expected = call(model, tokens, {.limit_bytes = 0}, options);
    EXPECT_TRUE(std::ranges::equal(call(model, tokens, cache, options).bytes(), expected.bytes()));
  }

  std::uint64_t entries() const { return cache_usage(cache).back().entries; }

  TemporaryFolder folder;
  CacheOptions cache{folder.path().string()};
};

TEST_F(ProgramCache, OneEntryServesOtherSizesAndOtherWeights) {
  expect_as_uncached({}, 20);
  EXPECT_EQ(entries(), 1);
  expect_as_uncached({}, 20);
  expect_as_uncached({}, 27);
  expect_as_uncached({.seed = 2}, 20);
  EXPECT_EQ(entries(), 1);
}

TEST_F(ProgramCache, SizesThatFailItsGuardsGetAnEntryOfTheirOwn) {
  for (const int tokens : {20, 1, 20, 1}) expect_as_uncached({}, tokens);
  EXPECT_EQ(entries(), 2);
}

TEST_F(ProgramCache, WhateverThePassesSeeIsPartOfTheKey) {
  expect_as_uncached({}, 20);
  expect_as_uncached({.small_seed = 2}, 20);
  expect_as_uncached({.epsilon = 0.5}, 20);
  expect_as_uncached({}, 20, {.precision = Precision::bf16});
  expect_as_uncached({}, 20, {.quantize = DType::q8_0});
  expect_as_uncached({}, 20, {.fusion = FusionPolicy::named("none")});
  EXPECT_EQ(entries(), 6);
}

TEST(GraphKeys, TellSharedWeightsAndRotaryTablesFromOthers) {
  const auto key = [](const Array& a, const Array& b) {
    const Tensor x = input("x", DType::f32, {4, 32});
    return GraphKey(Graph().output("y", x * constant(a) + constant(b))).digest;
  };
  const Array first = ramp({4, 32}, 1), second = ramp({4, 32}, 2);
  EXPECT_EQ(key(first, second), key(second, first));
  EXPECT_NE(key(first, second), key(first, first));
  EXPECT_NE(key(first, second), key(Array(DType::f32, {4, 32}), second));
}

TEST(ProgramBytes, GiveBackTheProgramsOfRandomGraphs) {
  const Device device("cpu");
  const compile::Placement target = runtime::placement_on(device.state(), {});
  const auto text_of = [&](const compile::Program& program) {
    return to_text(compile::list_steps(program, target)) + to_text(compile::list_storages(program));
  };
  for (std::uint32_t seed = 0; seed < seed_count(40); ++seed) {
    const Graph graph = random_graph(seed), twin = random_graph(seed);
    ASSERT_EQ(GraphKey(graph).digest, GraphKey(twin).digest);
    const runtime::Compilation made{compile::compile_program(graph, {}, target)};
    const std::string bytes = runtime::encode(made, GraphKey(graph).ops).value_or("");
    const runtime::Compilation read =
        runtime::decode(std::as_bytes(std::span(bytes)), GraphKey(twin).ops);
    EXPECT_EQ(text_of(read.program), text_of(made.program)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace warploom::test
