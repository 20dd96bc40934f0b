// Models with experts: their packed weights, and gpt-oss's replies.

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "models/decoder/gguf.h"
#include "models/decoder/network.h"
#include "support/decoder.h"
#include "support/speech.h"
#include "warploom/executable.h"
#include "warploom/gguf.h"

namespace warploom {
namespace {

using test::decoder_expected;
using test::decoder_fixture;
using test::relative_error;
using testing::HasSubstr;

constexpr const char* packed = "gpt_oss_mxfp4";

DecoderNetwork expert_network(const Checkpoint& checkpoint) {
  const auto [config, weights] = decoder::open_decoder_source(checkpoint);
  return {DecoderConfig(config), weights};
}

Array logits_of(const DecoderNetwork& network, const std::string& device = "cpu") {
  const Array ids = decoder_expected(packed, "input_ids").to(DType::i32);
  const Executable logits(network.logits(3, 13), Device(device), {.precision = Precision::f32});
  return logits({{"input_ids", ids}}).at("logits");
}

Weights as_floats(const Weights& weights) {
  std::map<std::string, Array> floats;
  for (const std::string& name : weights.names()) floats[name] = weights.array(name).to(DType::f32);
  return Weights(floats);
}

class Mxfp4Experts : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(On, Mxfp4Experts, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

// The CPU rounds the activations of a packed matmul to 8 bits, which changes a few tokens' experts.
// There the packed forms are compared with each other, and their values with transformers.
TEST_P(Mxfp4Experts, MatchTransformersFromAFolderAndFromGguf) {
  std::vector<Array> results;
  for (const auto& path : {decoder_fixture(packed),
                           test::source_path("tests/fixtures/gguf/converted/gpt_oss_mxfp4.gguf")}) {
    const auto [config, weights] = decoder::open_decoder_source(Checkpoint(path));
    const DecoderNetwork network{DecoderConfig(config), weights};
    EXPECT_THAT(describe(network.logits(3, 13), Device(GetParam()), {}, CompileStage::mir),
                HasSubstr("mxfp4[5, 32, 64]"));
    results.push_back(logits_of(network, GetParam()));
    const Array exact =
        GetParam() == "cpu" ? logits_of({network.config(), as_floats(weights)}) : results.back();
    EXPECT_LT(relative_error(exact, decoder_expected(packed, "logits")), 1e-4) << path;
  }
  EXPECT_LT(relative_error(results[0], results[1]), 1e-4);
}

TEST(Experts, AreQuantisedButTheirRoutersAreNot) {
  for (const char* type : {"mixtral", "qwen3_moe", "gpt_oss", "deepseek_v3"}) {
    SCOPED_TRACE(type);
    const DecoderConfig config(Config::parse(nlohmann::json{{"model_type", type},
                                                            {"vocab_size", 37},
                                                            {"hidden_size", 32},
                                                            {"num_hidden_layers", 1},
                                                            {"intermediate_size", 64},
                                                            {"moe_intermediate_size", 64},
                                                            {"num_local_experts", 8},
                                                            {"num_attention_heads", 8},
                                                            {"n_group", 4},
                                                            {"first_k_dense_replace", 0},
                                                            {"q_lora_rank", 32}}
                                                 .dump()));
    const Weights floats = random_weights(DecoderNetwork::weight_shapes(config), DType::f32);
    const std::string graph =
        describe(DecoderNetwork(config, floats.quantised(DType::q8_0)).logits(1, 1), Device("cpu"),
                 {}, CompileStage::mir);
    EXPECT_THAT(graph, HasSubstr("q8_0[8, 32, 64]"));
    EXPECT_THAT(graph, testing::Not(HasSubstr("q8_0[8, 32]")));
  }
}

TEST(Experts, AQuantisedFileIsAsQuantisingAtLoad) {
  const test::TemporaryFolder folder;
  const Checkpoint source(decoder_fixture(packed));
  save_gguf(source, folder / "model.gguf", {.type = DType::q8_0});
  const DecoderNetwork at_load(DecoderConfig(source.config()),
                               source.weights().quantised(DType::q8_0));
  const Array from_file = logits_of(expert_network(Checkpoint(folder / "model.gguf")));
  EXPECT_LT(relative_error(from_file, logits_of(at_load)), 1e-5);
}

}  // namespace
}  // namespace warploom
