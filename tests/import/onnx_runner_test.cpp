#include "warploom/onnx_runner.h"

#include <numeric>

#include "support/devices.h"
#include "support/support.h"

namespace warploom::test {
namespace {

using testing::HasSubstr;
using Integers = std::vector<std::int64_t>;

OnnxModel model_of(const std::string& name) {
  return OnnxModel(source_path("tests/fixtures/onnx/" + name + "/model.onnx"));
}

Array ids(std::int64_t batch, std::int64_t tokens) {
  Integers values(batch * tokens);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<std::int64_t>(i * 7 % 50);
  return {{batch, tokens}, values};
}

void expect_as_specialised(const OnnxRunner& runner, const NamedArrays& inputs) {
  const Executable fixed(runner.model().specialise(inputs).graph, Device("cpu"));
  const NamedArrays actual = runner(inputs);
  for (const auto& [name, expected] : fixed(inputs))
    EXPECT_LT(relative_error(actual.at(name), expected), 1e-5) << name;
}

TEST(OnnxRunners, StopCompilingOnceTheyHaveSeenWhatVaries) {
  const OnnxRunner runner(model_of("encoder"), Device("cpu"));
  const auto call = [&](int batch, int tokens) {
    expect_as_specialised(runner, {{"ids", ids(batch, tokens)},
                                   {"mask", ids(batch, tokens).to(DType::f32).to(DType::i64)}});
  };
  call(3, 5);
  call(5, 7);
  const int compilations = runner.counts().compilations;
  for (int tokens = 2; tokens < 40; ++tokens) call(2 + tokens % 4, tokens);
  EXPECT_EQ(runner.counts().compilations, compilations);
  call(1, 1);
}

TEST(OnnxRunners, TakeACacheThatGrowsFromNothing) {
  const OnnxRunner runner(model_of("decoder"), Device("cpu"));
  NamedArrays inputs{{"ids", ids(1, 6)}, {"past", Array(DType::f32, {2, 1, 2, 0, 16})}};
  for (int step = 0; step < 30; ++step) {
    expect_as_specialised(runner, inputs);
    inputs = {{"ids", ids(1, 1)}, {"past", runner(inputs).at("cache")}};
  }
  EXPECT_LE(runner.counts().compilations, 3);
}

TEST(OnnxRunners, ASettingThatChangesBecomesASize) {
  const OnnxRunner runner(model_of("settings"), Device("cpu"));
  for (const auto& [rate, rows] : {std::pair{8000, 2}, {16000, 3}, {8000, 6}, {16000, 1}}) {
    const Array y = runner({{"x", Array({6}, std::vector<float>{1, 2, 3, 4, 5, 6})},
                            {"rate", Array({}, std::vector{rate})},
                            {"shape", Array({2}, std::vector{rows, -1})}})
                        .at("../y");
    EXPECT_EQ(y.shape(), (Shape{rows, 6 / rows}));
    EXPECT_EQ(y.values<float>()[5] == 12, rate == 16000);
  }
}

// The expected values are also ONNX Runtime's.
TEST(OnnxRunners, SizesBranchesAndLoopsMayDependOnData) {
  using Outputs = std::map<std::string, Integers>;
  const auto outputs_for = [](const Integers& x) {
    Outputs all{{"picked", {}}, {"padded", {}}, {"collatz", {}}, {"chosen", x}, {"sums", x}};
    const std::int64_t largest = std::ranges::max(x);
    std::ranges::copy_if(x, std::back_inserter(all["picked"]), [](auto v) { return v % 2 == 1; });
    for (std::int64_t v = 0; v < largest; v += 3) all["padded"].push_back(v);
    for (std::int64_t v = largest; v > 1;)
      all["collatz"].push_back(v = v % 2 == 0 ? v / 2 : 3 * v + 1);
    if (largest > 3) all["chosen"].insert(all["chosen"].end(), x.begin(), x.end());
    for (std::int64_t& v : all["chosen"]) v = largest > 3 ? v : -v;
    std::partial_sum(x.begin(), x.end(), all["sums"].begin());
    all["tail"] = {all["picked"].empty() ? x.begin() : x.end() - std::ssize(all["picked"]),
                   x.end()};
    return all;
  };
  for (const DeviceInfo& device : test_devices()) {
    if (!device.available || device.emulated) continue;
    const OnnxRunner runner(model_of("flow"), shared_device(device.name));
    for (const Integers& x :
         {Integers{1, 6, 3}, {2, 2}, {1}, {3, 2, 1, 0, 1}, Integers(100, 27), {4, 5, 7}}) {
      Outputs actual;
      for (const auto& [name, y] : runner({{"x", Array({std::ssize(x)}, x)}})) {
        actual[name] = {y.values<std::int64_t>().begin(), y.values<std::int64_t>().end()};
      }
      EXPECT_EQ(actual, outputs_for(x)) << device.name;
    }
  }
  EXPECT_THAT(error_of([] { model_of("flow").specialise({{"x", Array(DType::i64, {100})}}); }),
              HasSubstr("a GraphRunner runs such a model"));
}

TEST(OnnxRunners, GiveInnerValues) {
  const OnnxRunner runner(model_of("flow").with_outputs({"odd"}), Device("cpu"));
  EXPECT_THAT(runner({{"x", Array({3}, Integers{1, 6, 3})}}).at("odd").values<std::int64_t>(),
              testing::ElementsAre(1, 0, 1));
  EXPECT_THAT(error_of([] { model_of("flow").with_outputs({"even"}); }),
              HasSubstr("has the output 'even'"));
}

}  // namespace
}  // namespace warploom::test
