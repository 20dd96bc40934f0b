// Mamba2 and Qwen3.5 against transformers; see tools/make_recurrent_fixtures.py.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "models/decoder/gguf.h"
#include "models/decoder/network.h"
#include "support/devices.h"
#include "support/rows.h"
#include "support/speech.h"
#include "support/support.h"
#include "warploom/decoder.h"
#include "warploom/executable.h"
#include "warploom/gguf.h"
#include "warploom/npy.h"

namespace warploom {
namespace {

using test::cut;
using test::error_of;
using test::ints;
using test::relative_error;
using testing::ElementsAre;
using testing::HasSubstr;

using Ints = std::vector<std::int32_t>;
using Tokens = std::vector<TokenId>;

using test::tolerance;
constexpr std::int64_t recurrent_batch = 3;
constexpr std::int32_t recurrent_tokens = 13;
constexpr std::array recurrent_fixtures{"mamba2", "qwen3_5", "mamba2_unusual", "qwen3_5_multimodal",
                                        "qwen3_5_moe"};
constexpr std::array with_tokenizers{"mamba2", "qwen3_5"};

std::filesystem::path folder_of(const std::string& fixture) {
  return test::source_path("tests/fixtures/recurrent") / fixture;
}

Array expected(const std::string& fixture, const std::string& name) {
  return read_npy(folder_of(fixture) / "expected" / (name + ".npy"));
}

Array recurrent_ids(const std::string& fixture) {
  return expected(fixture, "input_ids").to(DType::i32);
}

DecoderNetwork recurrent_network(const Checkpoint& checkpoint) {
  return {DecoderConfig(checkpoint.config()), checkpoint.weights()};
}

DecoderNetwork recurrent_network(const char* fixture) {
  return recurrent_network(Checkpoint(folder_of(fixture)));
}

class RecurrentModels : public testing::TestWithParam<std::string> {
 protected:
  Executable compile(const Graph& graph, Precision precision = Precision::f32) const {
    CompileOptions options = CompileOptions::profile("decode", precision);
    options.verify_passes = true;
    return {graph, device, options};
  }

  Array logits(const DecoderNetwork& network, const char* fixture,
               Precision precision = Precision::f32) const {
    return compile(network.logits(recurrent_batch, recurrent_tokens),
                   precision)({{"input_ids", recurrent_ids(fixture)}})
        .at("logits");
  }

  Decoder open(const char* fixture) const {
    return {Checkpoint(folder_of(fixture)), device, {Precision::f32}};
  }

  // The CPU and CUDA have kernels for every step.
  const Device device{GetParam(), {.strict = !GetParam().starts_with("vulkan")}};
};

INSTANTIATE_TEST_SUITE_P(On, RecurrentModels, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

/// These compile many more kernels, and test nothing else that a backend does differently.
class RecurrentPipelines : public RecurrentModels {
 protected:
  void SetUp() override {
    if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver is too slow";
  }
};

INSTANTIATE_TEST_SUITE_P(On, RecurrentPipelines, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(RecurrentModels, MatchTransformers) {
  for (const char* fixture : recurrent_fixtures) {
    EXPECT_LT(
        relative_error(logits(recurrent_network(fixture), fixture), expected(fixture, "logits")),
        tolerance)
        << fixture;
  }
}

TEST_P(RecurrentPipelines, LlamaCppsFilesMatchTransformers) {
  for (const char* fixture : {"qwen3_5", "qwen3_5_moe"}) {
    const auto [config, weights] = decoder::open_decoder_source(Checkpoint(
        test::source_path(fmt::format("tests/fixtures/gguf/converted/{}.gguf", fixture))));
    EXPECT_LT(relative_error(logits({DecoderConfig(config), weights}, fixture),
                             expected(fixture, "logits")),
              tolerance)
        << fixture;
  }
}

TEST_P(RecurrentPipelines, MatchTransformersWhenPaddedOnTheLeft) {
  for (const char* fixture : recurrent_fixtures) {
    const Graph graph = recurrent_network(fixture).logits(recurrent_batch, recurrent_tokens,
                                                          {.attention_mask = true});
    const Tensor mask =
        input("attention_mask", DType::boolean, {recurrent_batch, recurrent_tokens});
    const Array actual =
        compile(Graph().output("y", where(unsqueeze(mask, -1), graph.outputs()[0].tensor, 0)))(
            {{"input_ids", recurrent_ids(fixture)},
             {"attention_mask", expected(fixture, "attention_mask").to(DType::boolean)}})
            .at("y");
    EXPECT_LT(relative_error(actual, expected(fixture, "masked_logits")), tolerance) << fixture;
  }
}

// Rows differ in slot and in padding, one sits a run out, and each slot starts with rubbish in it.
TEST_P(RecurrentModels, CachedDecodingEqualsAFullPass) {
  const DecoderCaches caches{.slots = 4, .capacity = 17};
  for (const char* fixture :
       std::span(recurrent_fixtures).first(test::is_software(GetParam()) ? 2 : 5)) {
    SCOPED_TRACE(fixture);
    const DecoderNetwork network = recurrent_network(fixture);
    const Executable prefill =
        compile(network.prefill(recurrent_batch, 4, caches, {.token_counts = true}));
    const Executable step = compile(network.step(recurrent_batch, caches));
    NamedArrays cached;
    for (const Port& port : step.ports()) {
      if (port.kind == PortKind::state) cached[port.name] = test::random_floats(port.type.shape, 1);
    }
    Ints at(recurrent_batch);
    const auto feed = [&](std::int64_t size, const Ints& counts) {
      cached.insert({{"input_ids", cut<std::int32_t>(recurrent_ids(fixture), at, size)},
                     {"positions", ints(at)},
                     {"cache_lengths", ints(at)},
                     {"slots", ints({3, 0, 2})}});
      if (size > 1) cached["token_counts"] = ints(counts);
      cached = (size > 1 ? prefill : step)(cached);
      const Array actual = cached.extract("logits").mapped();
      const Array wanted = cut<float>(expected(fixture, "logits"), at, size);
      for (std::int32_t row = 0; row < recurrent_batch; ++row) {
        const auto valid = [&](const Array& all) {
          return cut<float>(all.reshaped({1, recurrent_batch * size, all.shape()[2]}),
                            {row * static_cast<std::int32_t>(size)}, counts[row]);
        };
        if (counts[row] > 0) {
          EXPECT_LT(relative_error(valid(actual), valid(wanted)), tolerance) << at[row];
        }
        at[row] += counts[row];
      }
    };
    feed(4, {4, 1, 3});
    feed(4, {2, 4, 0});
    feed(4, {1, 2, 4});
    while (at[0] < recurrent_tokens) feed(1, {1, 1, 1});
  }
}

TEST_P(RecurrentPipelines, GreedySearchMatchesTransformers) {
  for (const char* fixture : with_tokenizers) {
    const Decoder decoder = open(fixture);
    const auto results =
        nlohmann::json::parse(read_text_file(folder_of(fixture) / "expected/results.json"));
    for (const char* name : {"raw", "long", "chat"}) {
      const Generation result =
          decoder.generate(results[name]["prompt_tokens"], {.max_tokens = 24});
      EXPECT_EQ(result.tokens, results[name]["tokens"].get<Tokens>()) << fixture << " " << name;
    }
  }
}

TEST_P(RecurrentPipelines, APromptThatDepartsFromTheLastGoesBackToABookmark) {
  const GenerateOptions options{.max_tokens = 6};
  Tokens prompt(150);
  std::ranges::generate(prompt, [i = 0]() mutable { return ++i * 37 % 251; });
  for (const char* fixture : with_tokenizers) {
    SCOPED_TRACE(fixture);
    const Decoder decoder = open(fixture);
    const auto reused = [&](const Tokens& text) {
      const Generation afresh = open(fixture).generate(text, options);
      const Generation result = decoder.generate(text, options);
      EXPECT_EQ(afresh.reused_tokens, 0);
      EXPECT_EQ(result.tokens, afresh.tokens);
      return result;
    };
    Tokens text(prompt.begin(), prompt.begin() + 100);
    const Tokens reply = reused(text).tokens;
    text.insert(text.end(), reply.begin(), reply.end());
    text.insert(text.end(), prompt.begin() + 100, prompt.end());
    EXPECT_EQ(reused(text).reused_tokens, 100 + reply.size() - 1);

    text[text.size() - 3] ^= 1;
    const std::size_t bookmarked = reused(text).reused_tokens;
    EXPECT_TRUE(bookmarked >= 100 && bookmarked <= text.size() - 3) << bookmarked;
    EXPECT_EQ(reused(text).reused_tokens, bookmarked);
    text[50] ^= 1;
    EXPECT_EQ(reused(text).reused_tokens, 0);
  }
}

TEST_P(RecurrentPipelines, RunNarrowAndQuantised) {
  for (const char* fixture : with_tokenizers) {
    SCOPED_TRACE(fixture);
    const Checkpoint source(folder_of(fixture));
    const Array wanted = expected(fixture, "logits");
    EXPECT_LT(relative_error(logits(recurrent_network(source), fixture, Precision::f16), wanted),
              0.005);
    const Array at_load = logits(recurrent_network(source.quantised(DType::q8_0)), fixture);
    EXPECT_THAT(relative_error(at_load, wanted),
                testing::AllOf(testing::Gt(1e-3), testing::Lt(0.06)));

    const test::TemporaryFolder folder;
    save_gguf(source, folder / "model.gguf", {.type = DType::q8_0});
    const Checkpoint saved(folder / "model.gguf");
    EXPECT_LT(relative_error(logits(recurrent_network(saved), fixture), at_load), tolerance);
    EXPECT_EQ(Decoder(saved, device).complete("Hi", {.max_tokens = 1}).tokens.size(), 1);
  }
}

TEST(RecurrentCheckpoints, TheLayerForDraftingTokensIsNotTakenForTheBody) {
  const Checkpoint checkpoint(folder_of("qwen3_5_multimodal"));
  std::map<std::string, Array> arrays{{"mtp.layers.0.input_layernorm.weight", {DType::f32, {24}}}};
  for (const std::string& name : checkpoint.weights().names()) {
    arrays[name] = checkpoint.weights().array(name);
  }
  ASSERT_TRUE(arrays.contains("model.language_model.norm.weight"));
  EXPECT_EQ(error_of([&] { DecoderNetwork(DecoderConfig(checkpoint.config()), Weights(arrays)); }),
            "no error");
}

TEST(RecurrentCheckpoints, ConfigsMayHoldPythonsInfinity) {
  const Config config = Config::parse(R"({"text": "\" NaN\\", "range": [-Infinity, Infinity],
      "tagged": [{"__float__": "Infinity"}], "unread": NaN, "one": Infinity, "list": [NaN]})");
  EXPECT_EQ(config.string("text"), "\" NaN\\");
  EXPECT_THAT(config.numbers("range"), ElementsAre(-INFINITY, INFINITY));
  EXPECT_THAT(config.numbers("tagged"), ElementsAre(INFINITY));
  EXPECT_THAT(error_of([&] { config.number("one"); }), HasSubstr("must be a number"));
  EXPECT_THAT(error_of([&] { config.numbers("list"); }), HasSubstr("must be a number"));
}

TEST(RecurrentCheckpoints, BadSettingsAreRefusedByName) {
  const auto cases = std::to_array<std::array<const char*, 3>>({
      {"mamba2", R"("n_groups": 3)", "must divide"},
      {"mamba2", R"("conv_kernel": 0)", "conv_kernel"},
      {"mamba2", R"("time_step_limit": [2, 1])", "time_step_limit"},
      {"qwen3_5_text", R"("linear_num_key_heads": 5)", "must divide"},
      {"qwen3_5_text", R"("partial_rotary_factor": 0.001)", "partial_rotary_factor"},
      {"qwen3_5_text", R"("num_hidden_layers": 1, "layer_types": ["conv"])", "'conv'"},
      {"qwen3_5_moe_text", R"("num_experts": 4)", "'num_experts_per_tok' is 8"},
  });
  for (const auto& [type, setting, named] : cases) {
    const Config config =
        Config::parse(fmt::format(R"({{"model_type": "{}", {}}})", type, setting));
    EXPECT_THAT(error_of([&] { DecoderConfig{config}; }), HasSubstr(named));
  }
}

}  // namespace
}  // namespace warploom
