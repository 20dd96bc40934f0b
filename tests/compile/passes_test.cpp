// What the compiler makes of typical graphs. That the results stay right is the op suite's
// business.

#include "compile/pipeline.h"
#include "compile/report.h"
#include "compile/test_target.h"
#include "ir/printer.h"
#include "support/support.h"

namespace warploom::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::SizeIs;
using testing::StartsWith;

class Passes : public testing::Test {
 protected:
  static Tensor given(const std::string& name, const Shape& shape) {
    return input(name, DType::f32, shape);
  }

  static Tensor weight(const Shape& shape, const std::string& name = "w") {
    return cast(constant(Array(DType::f16, shape), name), DType::f32);
  }

  static Tensor heads(const Tensor& x) {
    return swap_axes(reshape(x, {1, x.size(1), 4, -1}), 1, 2);
  }

  /// A pre-norm transformer layer of width 96.
  static Tensor layer(Tensor x) {
    const auto norm = [](const Tensor& y) {
      return layer_norm(y, weight({96}), weight({96}), 1e-5);
    };
    const auto project = [](const Tensor& y, std::int64_t width) {
      return linear(y, weight({width, y.size(-1)}), weight({width}));
    };
    const Tensor h = norm(x);
    const Tensor mixed =
        attention(heads(project(h, 96)), heads(project(h, 96)), heads(project(h, 96)));
    x = x + project(reshape(swap_axes(mixed, 1, 2), x.shape()), 96);
    return x + project(gelu(project(norm(x), 384)), 96);
  }

  std::string mir(const Tensor& y) {
    return to_text(ir::listing_of(compile::optimise(Graph().output("y", y), options, target)));
  }

  compile::Program program(const Tensor& y) {
    return compile::compile_program(Graph().output("y", y), options, target);
  }

  std::vector<std::string> steps(const Tensor& y) {
    std::vector<std::string> summaries;
    for (const compile::Kernel& step : program(y).steps)
      summaries.push_back(compile::summarise(step));
    return summaries;
  }

  TestTarget target;
  CompileOptions options{.verify_passes = true};
};

TEST_F(Passes, FoldConstantsAndDropIdentities) {
  const Tensor three = sum(constant(Array({2}, std::vector{1.F, 2.F})), {0});
  const Tensor x = given("x", {2, 3});
  EXPECT_EQ(mir(swap_axes(swap_axes(x, 0, 1), 0, 1) * (three - 2) + 0),
            "%0: f32[2, 3] = input {x}\noutput y = %0\n");
}

TEST_F(Passes, MergeCommonSubexpressions) {
  const Tensor x = given("x", {5});
  EXPECT_THAT(mir(exp(x) * exp(x)), HasSubstr("%2: f32[5] = mul %1, %1"));
}

TEST_F(Passes, RemoveDeadCodeButKeepTheSignature) {
  const Tensor y = where(full({5}, 1, DType::boolean), given("x", {5}), exp(given("unused", {5})));
  EXPECT_THAT(mir(y), Not(HasSubstr("exp")));
  EXPECT_EQ(program(y).storages[1].name, "unused");
}

TEST_F(Passes, HoistWorkOnWeightsButNotViewsOfThem) {
  const Tensor x = given("x", {3, 100});
  EXPECT_THAT(mir(x * exp(weight({100}, "gain"))),
              HasSubstr("f32[100] = hoisted {cast, exp of gain}"));
  EXPECT_THAT(mir(x + slice(weight({50, 100}), 0, 0, 3)), Not(HasSubstr("hoisted")));
  EXPECT_THAT(mir(linear(x, weight({7, 100}))), HasSubstr("f16[7, 100] = constant"));
}

TEST_F(Passes, ALayerIsSevenKernels) {
  EXPECT_THAT(steps(layer(given("x", {1, 10, 96}))),
              ElementsAre(StartsWith("region 10x96: sum"), "matmul 10x288x96, then add",
                          "attention 1x4x10x24 over 10 keys", "matmul 10x96x96, then add",
                          StartsWith("region 10x96: sum"), "matmul 10x384x96, then add gelu",
                          "matmul 10x96x384, then add"));
}

TEST_F(Passes, TheDecodeProfileMovesNormsIntoMatmuls) {
  options = CompileOptions::profile("decode", Precision::f16);
  EXPECT_THAT(steps(layer(given("x", {1, 1, 96}))), SizeIs(5));
}

TEST_F(Passes, PoliciesSwitchFusionsOff) {
  const Tensor y = layer(given("x", {1, 10, 96}));
  options.fusion = FusionPolicy::named("regions");
  const std::size_t with_regions = steps(y).size();
  EXPECT_THAT(steps(y), Not(testing::Contains(HasSubstr("then"))));
  EXPECT_THAT(steps(y), Not(testing::Contains(HasSubstr("attention"))));
  options.fusion = FusionPolicy::named("none");
  EXPECT_GT(steps(y).size(), with_regions + 15);
  EXPECT_THAT(error_of([] { FusionPolicy::named("some"); }), HasSubstr("none, regions or full"));
  EXPECT_THAT(error_of([] { CompileOptions::profile("fast"); }), HasSubstr("encoder, prefill"));
}

TEST_F(Passes, AnEpilogueThatTheTargetDeclinesReadsANarrowResult) {
  target.is_library = true;
  options.precision = Precision::f16;
  const compile::Program fused = program(layer(given("x", {1, 10, 96})));
  ASSERT_THAT(fused.steps, SizeIs(8));
  EXPECT_EQ(compile::summarise(fused.steps[6]), "region 10x384: add gelu");
  compile::for_each_write(fused.steps[5],
                          [](const auto& view) { EXPECT_EQ(view.dtype, DType::f16); });
}

TEST_F(Passes, AProductThatStillLacksItsWeightsScaleIsNotStoredAsF16) {
  target.is_library = true;
  options.precision = Precision::f16;
  const auto product_type = [&](DType packed_as) {
    const Tensor w = quantise(weight({64, 96}), packed_as) * 1e-4;
    const Tensor y = cast(gelu(linear(given("x", {32, 96}), w)), DType::f16);
    return std::get<compile::MatmulKernel>(program(y).steps.at(2))
        .epilogue.stores[0]
        .access.view.dtype;
  };
  EXPECT_EQ(product_type(DType::fp8), DType::f32);
  EXPECT_EQ(product_type(DType::nvfp4), DType::f32);
  EXPECT_EQ(product_type(DType::q8_0), DType::f16);
}

TEST_F(Passes, AGateIsOneMatmulWithTwoParts) {
  const Tensor x = given("x", {6, 32});
  const compile::Program fused =
      program(swiglu(linear(x, weight({80, 32})), linear(x, weight({80, 32}))));
  ASSERT_THAT(fused.steps, SizeIs(1));
  EXPECT_EQ(std::get<compile::MatmulKernel>(fused.steps[0]).parts, 2);
}

TEST_F(Passes, LayoutOpsCostNoKernel) {
  const Tensor x = given("x", {1, 12, 96}), table = given("table", {12, 12});
  EXPECT_THAT(steps(heads(linear(x, weight({96, 96})))), SizeIs(1));
  EXPECT_THAT(steps(rope(rms_norm(heads(x), weight({24}), 1e-6), table, table)), SizeIs(1));
  EXPECT_THAT(steps(reshape(swap_axes(reshape(exp(x), {2, 3, 2, 96}), 1, 2), {4, -1}) + 1),
              SizeIs(1));
  const Tensor mixed = attention(heads(x), heads(x), heads(x));
  EXPECT_THAT(
      steps(concat({reshape(swap_axes(mixed, 1, 2), x.shape()), linear(x, weight({96, 96}))}, 1)),
      SizeIs(2));
}

TEST_F(Passes, ASumAndItsNormShareAKernel) {
  const Tensor sum = given("x", {8, 96}) + given("y", {8, 96});
  const Graph graph = Graph().output("sum", sum).output("normed", rms_norm(sum, {}, 1e-6));
  EXPECT_THAT(compile::compile_program(graph, options, target).steps, SizeIs(1));
}

TEST_F(Passes, AGateInAWiderLinearGetsAMatmulOfItsOwn) {
  const Tensor all = linear(given("x", {1, 10, 96}), weight({3 * 96 + 2 * 128, 96}));
  const auto part = [&](int begin, int count) { return slice(all, -1, begin, begin + count); };
  const Tensor mixed = attention(heads(part(0, 96)), heads(part(96, 96)), heads(part(192, 96)));
  const Tensor both = concat(
      {reshape(swap_axes(mixed, 1, 2), {1, 10, 96}), swiglu(part(288, 128), part(416, 128))}, -1);
  EXPECT_THAT(steps(linear(both, weight({96, 224}))),
              ElementsAre("matmul 10x288x96", StartsWith("attention"), HasSubstr("then silu mul"),
                          "matmul 10x96x224"));
}

TEST_F(Passes, WindowsAndRopeCostOnePassOverQueriesAndKeys) {
  target.is_library = true;
  const Tensor x = given("x", {1, 12, 18, 96}), table = given("table", {36, 12});
  const Tensor windows =
      reshape(swap_axes(reshape(layer_norm(x, {}, {}, 1e-5), {2, 6, 3, 6, 96}), 1, 2), {6, 36, 96});
  const auto project = [&] {
    return swap_axes(reshape(linear(windows, weight({96, 96})), {6, 36, 4, 24}), 1, 2);
  };
  const auto turned = [&] { return rope(project(), table, table, RopePairs::adjacent); };
  const Tensor mixed = attention(turned(), turned(), project());
  EXPECT_THAT(
      steps(swap_axes(mixed, 1, 2)),
      ElementsAre(StartsWith("region 216x96: sum"), "matmul 216x288x96", StartsWith("region 1x2"),
                  "region 864x24: mul add", StartsWith("attention")));
}

TEST_F(Passes, ChannelsStayLastBetweenConvolutions) {
  const auto layer = [](const Tensor& x) {
    const Tensor h = silu(group_norm(x, 4, weight({16}), weight({16}), 1e-6));
    return x + conv(h, weight({16, 16, 3, 3}), weight({16}), {.padding = {1, 1}});
  };
  const Tensor x = conv(given("x", {1, 3, 32, 32}), weight({16, 3, 1, 1}));
  const auto count = [](const std::string& text, const std::string& word) {
    int found = 0;
    for (auto at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++found;
    return found;
  };
  EXPECT_EQ(count(mir(layer(layer(x))), "f32[1, 16, 32, 32]"), 1);
  // Each image is read once for its statistics, and once to be normed straight into its padding.
  const compile::Program fused = program(layer(x));
  int image_passes = 0;
  for (const compile::Kernel& step : fused.steps) {
    if (!std::holds_alternative<compile::RegionKernel>(step)) continue;
    bool reads_image = false;
    compile::for_each_read(step, [&](const compile::View& view) {
      reads_image =
          reads_image || element_count(fused.storages[view.storage].type.shape) >= 16 * 32 * 32;
    });
    image_passes += reads_image ? 1 : 0;
  }
  EXPECT_EQ(image_passes, 2);
}

TEST_F(Passes, ActivationsBecomeFp8WhereTheyAreMade) {
  options.precision = Precision::bf16;
  const Tensor normed = layer_norm(given("x", {128, 96}), {}, {}, 1e-5);
  const compile::Program fused = program(linear(normed, quantise(weight({32, 96}), DType::fp8)));
  ASSERT_THAT(fused.steps, SizeIs(2));
  std::vector<DType> stored;
  compile::for_each_write(fused.steps[0], [&](const auto& view) { stored.push_back(view.dtype); });
  EXPECT_THAT(stored, ElementsAre(DType::f32, DType::fp8));
  EXPECT_EQ(std::get<compile::MatmulKernel>(fused.steps[1]).lhs.dtype, DType::fp8);
}

TEST_F(Passes, ScratchDoesNotGrowWithDepth) {
  const Tensor two = layer(layer(given("x", {1, 64, 96}) * 2));
  EXPECT_EQ(program(layer(layer(layer(two)))).arena_bytes, program(two).arena_bytes);
}

}  // namespace
}  // namespace warploom::test
