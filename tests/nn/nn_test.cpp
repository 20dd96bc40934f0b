#include "warploom/nn.h"

#include <cmath>

#include "support/speech.h"
#include "warploom/executable.h"

namespace warploom {
namespace {

using test::error_of;
using test::relative_error;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

Array floats(Shape shape, const std::vector<float>& values) { return {std::move(shape), values}; }
Array ints(Shape shape, const std::vector<std::int32_t>& values) {
  return {std::move(shape), values};
}

Weights two_layers() {
  return Weights({{"net.layers.0.proj.weight", floats({2, 2}, {1, 2, 3, 4})},
                  {"net.layers.0.proj.bias", floats({2}, {10, -100})},
                  {"net.layers.1.proj.weight", floats({1, 2}, {2, 5})}});
}

void linear_layers(Flow& flow) {
  flow.repeat("layers", 2, [](Flow& f, std::int64_t) { f.block<Linear>("proj").then(relu); });
}

class Blocks : public testing::TestWithParam<std::string> {
 protected:
  Executable compile(const Flow& flow) const {
    return {flow.graph(), Device(GetParam()), {.precision = Precision::f32}};
  }

  template <typename Block>
  Array apply(const Block& block, const Array& x) const {
    Flow flow;
    flow.from(flow.input("x", x.dtype(), x.shape())).then(block).output("y");
    return compile(flow)({{"x", x}}).at("y");
  }
};
INSTANTIATE_TEST_SUITE_P(On, Blocks, testing::ValuesIn(test::usable_devices()), test::device_label);

TEST_P(Blocks, FlowBindsWeightsByScopeAndKeepsNamedValues) {
  Flow flow(two_layers());
  flow.from(flow.input("x", DType::f32, {1, 2}))
      .set("offset", sum(flow.value(), {1}, true))
      .within("net", linear_layers)
      .output("plain")
      .stage("custom", [](Flow& f) { f.from(f.value() + f.get("offset")); })
      .output("shifted");
  const NamedArrays results = compile(flow)({{"x", floats({1, 2}, {1, 2})}});
  EXPECT_THAT(results.at("plain").values<float>(), ElementsAre(30));
  EXPECT_THAT(results.at("shifted").values<float>(), ElementsAre(33));
}

TEST_P(Blocks, NormsUseTheirWeightsAndEpsilon) {
  const Array gain = floats({2}, {2, 3});
  const Weights w({{"weight", gain}, {"bias", floats({2}, {10, 20})}});
  EXPECT_LT(
      relative_error(apply(LayerNorm(w, 3), floats({1, 2}, {1, 3})), floats({1, 2}, {9, 21.5})),
      1e-6);
  EXPECT_LT(
      relative_error(apply(RmsNorm(w, 11), floats({1, 2}, {1, 3})), floats({1, 2}, {0.5, 2.25})),
      1e-6);
}

TEST_P(Blocks, GatedMlpActivatesOnlyItsGate) {
  const Weights w({{"gate_proj.weight", floats({2, 1}, {1, -1})},
                   {"up_proj.weight", floats({2, 1}, {-3, 5})},
                   {"down_proj.weight", floats({1, 2}, {1, 10})}});
  const Array y = apply(GatedMlp(w, relu), floats({2, 1}, {2, -1}));
  EXPECT_THAT(y.values<float>(), ElementsAre(-12, -50));
}

TEST_P(Blocks, ActivationsByNameMatchPyTorch) {
  const std::map<std::string, std::vector<float>> expected = {
      {"gelu", {-0.15865526F, 7}},
      {"gelu_new", {-0.15880801F, 7}},
      {"silu", {-0.26894143F, 6.993623F}},
      {"quick_gelu", {-0.15420423F, 6.999953F}},
      {"leaky_relu", {-0.01F, 7}},
      {"relu2", {0, 49}},
      {"relu6", {0, 6}}};
  for (const auto& [name, values] : expected) {
    const Array y = apply(activation_named(name), floats({2}, {-1, 7}));
    EXPECT_THAT(y.values<float>(), testing::Pointwise(testing::FloatNear(5e-6F), values)) << name;
  }
}

TEST_P(Blocks, HeadsSplitAndMerge) {
  const Array x = floats({1, 2, 4}, {0, 1, 2, 3, 4, 5, 6, 7});
  const Array split = apply([](const Tensor& t) { return split_heads(t, 2); }, x);
  EXPECT_THAT(split.values<float>(), ElementsAre(0, 1, 4, 5, 2, 3, 6, 7));
  EXPECT_EQ(relative_error(apply(merge_heads, split), x), 0);
}

TEST_P(Blocks, RotaryTurnsEachRowByItsOwnPosition) {
  const auto turn = [](const Tensor& positions) {
    const Array x = floats({2, 1, 1, 5}, {1, 1, 0, 0, 9, 1, 1, 0, 0, 9});
    return Rotary::at(positions, 4, 100)(constant(x));
  };
  std::vector<float> expected;
  for (const float p : {3.0F, 7.0F}) {
    expected.insert(expected.end(),
                    {std::cos(p), std::cos(p / 10), std::sin(p), std::sin(p / 10), 9});
  }
  EXPECT_LT(relative_error(apply(turn, ints({2, 1}, {3, 7})), floats({2, 1, 1, 5}, expected)),
            1e-6);
}

TEST_P(Blocks, KvCacheKeepsWhatEachRunAppends) {
  Flow flow;
  const Tensor x = flow.input("x", DType::f32, {1, 1, 1, 1});
  KvCache cache(flow, "layer", {DType::f32, {2, 1, 3, 1}}, flow.input("start", DType::i32, {1}),
                flow.input("slot", DType::i32, {1}));
  cache.append(x, -x);
  Context context(compile(flow));
  for (const std::int32_t slot : {0, 1}) {
    context.set("x", floats({1, 1, 1, 1}, {5.0F + static_cast<float>(slot)}));
    context.set("start", ints({1}, {2 - slot}));
    context.set("slot", ints({1}, {slot}));
    context.run();
  }
  const Array keys = context.read("layer.key");
  const Array values = context.read("layer.value");
  EXPECT_THAT(keys.values<float>(), ElementsAre(0, 0, 5, 0, 6, 0));
  EXPECT_THAT(values.values<float>(), ElementsAre(0, 0, -5, 0, -6, 0));
}

TEST(RopeFrequencies, RefuseABaseThatWouldGiveNans) {
  for (const double base : {0.0, -1e4, std::nan("")}) {
    EXPECT_THAT(error_of([&] { rope_frequencies(4, base); }), HasSubstr("positive base")) << base;
  }
}

TEST(Flow, ErrorsNameTheStageAndTheWeightScopeOnce) {
  Flow flow(two_layers());
  flow.from(flow.input("x", DType::f32, {1, 3}));
  const auto body = [](Flow& f) { f.within("net", linear_layers); };
  const std::string message =
      error_of([&] { flow.stage("outer", [&](Flow& f) { f.stage("inner", body); }); });
  EXPECT_THAT(message,
              StartsWith("in stage 'outer > inner', at weights 'net.layers.0.proj': linear"));
  EXPECT_EQ(flow.weights().scope(), "");
}

TEST(Flow, RefusesMisuse) {
  Flow flow(two_layers());
  EXPECT_THAT(error_of([&] { flow.then(relu); }), HasSubstr("no current value"));
  flow.from(flow.input("x", DType::f32, {1, 2}));
  EXPECT_THAT(error_of([&] { flow.state("x", DType::f32, {1}); }), HasSubstr("already"));
  EXPECT_THAT(error_of([&] { flow.get("y"); }), AllOf(HasSubstr("'y'"), HasSubstr("it has: x")));
  EXPECT_FALSE(flow.find("y"));
  EXPECT_THAT(error_of([&] { flow.block<Linear>("head"); }), HasSubstr("head.weight"));
  EXPECT_THAT(error_of([&] { split_heads(flow.value(), 2); }), HasSubstr("[1, 2]"));
  EXPECT_THAT(error_of([] { activation_named("wobble"); }),
              AllOf(HasSubstr("wobble"), HasSubstr("gelu")));
}

}  // namespace
}  // namespace warploom
