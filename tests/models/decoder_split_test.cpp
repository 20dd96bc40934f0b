// Language models that are larger than their GPU's memory.

#include <nlohmann/json.hpp>

#include "generate/completion.h"
#include "generate/scheduler.h"
#include "models/decoder/token_loop.h"
#include "support/devices.h"
#include "support/remote_device.h"
#include "support/support.h"
#include "warploom/ops.h"

namespace warploom {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class DecoderSplit : public testing::TestWithParam<std::string> {
 protected:
  /// Returns the bytes of its weights.
  std::size_t make_network(const nlohmann::json& more) {
    nlohmann::json sizes{{"vocab_size", 97},         {"hidden_size", 128},
                         {"num_attention_heads", 2}, {"num_key_value_heads", 1},
                         {"head_dim", 32},           {"max_position_embeddings", 256}};
    sizes.update(more);
    const DecoderConfig config(Config::parse(sizes.dump()));
    const Weights weights = random_weights(DecoderNetwork::weight_shapes(config), DType::f32);
    network.emplace(config, weights);
    std::size_t bytes = 0;
    for (const std::string& name : weights.names()) bytes += weights.array(name).bytes().size();
    return bytes;
  }

  Device open(std::size_t bytes) {
    const DeviceOptions options{
        .reporter = {.on_warning = [this](auto text) { warnings.emplace_back(text); }},
        .gpu_memory = bytes};
    return GetParam() == "remote" ? test::remote_device(traffic, options, compile::Choosing::groups)
                                  : Device(GetParam(), options);
  }

  /// Those of the third token after a prompt that is long enough to have its weights streamed.
  Array logits_on(const Device& device) const {
    const auto model = decoder::open_language_model(
        *network, device, {.precision = Precision::f32, .token_loop = {.speculate = false}});
    std::vector<TokenId> prompt(128);
    std::ranges::generate(prompt, [i = 0]() mutable { return ++i * 37 % 97; });
    generate::Scheduler scheduler(*model);
    generate::Completion job(prompt, 3);
    scheduler.add(job);
    while (!job.is_over()) scheduler.advance();
    if (job.error) std::rethrow_exception(job.error);
    EXPECT_EQ(job.sequence.size(), 131);
    return model->runner().logits().read();
  }

  void expect_the_cpus_logits(const Device& device) const {
    EXPECT_LT(test::relative_error(logits_on(device), logits_on(Device("cpu"))), 1e-4);
  }

  std::optional<DecoderNetwork> network;
  test::Traffic traffic;
  std::vector<std::string> warnings;
};

std::vector<std::string> gpus_and_remote() {
  std::vector<std::string> names = test::devices_and_remote();
  std::erase(names, "cpu");
  return names;
}

INSTANTIATE_TEST_SUITE_P(On, DecoderSplit, testing::ValuesIn(gpus_and_remote()),
                         test::device_label);

TEST_P(DecoderSplit, ExpertsRunInAThirdOfTheirSize) {
  const std::size_t bytes = make_network({{"model_type", "qwen3_moe"},
                                          {"num_hidden_layers", 16},
                                          {"num_local_experts", 12},
                                          {"num_experts_per_tok", 2},
                                          {"moe_intermediate_size", 128}});
  expect_the_cpus_logits(open(bytes / 3));
  EXPECT_THAT(warnings, ElementsAre(testing::ContainsRegex("the experts of 1[3-5] of 16 layers")));
}

TEST_P(DecoderSplit, TheBiasesOfStreamedExpertsMakeNoSecondSplit) {
  if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver compiles too slowly";
  const std::size_t bytes = make_network({{"model_type", "gpt_oss"},
                                          {"num_hidden_layers", 16},
                                          {"num_local_experts", 12},
                                          {"num_experts_per_tok", 2},
                                          {"intermediate_size", 128}});
  expect_the_cpus_logits(open(bytes / 3));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("the experts of")));
}

TEST_P(DecoderSplit, ADenseModelLeavesItsFirstLayersButNotTheirCaches) {
  if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver compiles too slowly";
  const std::size_t bytes = make_network({{"model_type", "llama"},
                                          {"num_hidden_layers", 16},
                                          {"intermediate_size", 512},
                                          {"tie_word_embeddings", true}});
  expect_the_cpus_logits(open(bytes / 2));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("matrices")));
  EXPECT_LT(traffic.downloaded, 100'000);
}

TEST_P(DecoderSplit, LaterWeightsLeaveTheRoomOfTheCache) {
  const Device device =
      open(make_network(
               {{"model_type", "llama"}, {"num_hidden_layers", 2}, {"intermediate_size", 4096}}) /
           2);
  const auto model = decoder::open_language_model(*network, device, {.precision = Precision::f32});
  const auto rows = static_cast<std::int64_t>(device.free_memory() / 1024 * 3 / 4);
  const Tensor weight = constant(test::random_floats({rows, 256}, 1));
  const Executable later(Graph().output("y", linear(input("x", DType::f32, {1, 256}), weight)),
                         device, {.precision = Precision::f32});
  EXPECT_EQ(later.memory().weights, 0);
}

}  // namespace
}  // namespace warploom
