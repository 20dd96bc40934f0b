// The decoders' graphs against transformers, and their configs and checkpoints.

#include <fmt/core.h>

#include <cmath>
#include <list>

#include "generate/completion.h"
#include "generate/scheduler.h"
#include "models/decoder/gguf.h"
#include "models/decoder/network.h"
#include "models/decoder/rope.h"
#include "models/decoder/token_loop.h"
#include "support/decoder.h"
#include "support/rows.h"
#include "support/speech.h"
#include "warploom/decoder.h"
#include "warploom/executable.h"
#include "warploom/gguf.h"

namespace warploom {
namespace {

using test::cut;
using test::decoder_expected;
using test::decoder_fixture;
using test::error_of;
using test::ints;
using test::relative_error;
using testing::AllOf;
using testing::HasSubstr;

using Arrays = std::map<std::string, Array>;
using Ints = std::vector<std::int32_t>;

using test::tolerance;
constexpr std::int64_t batch = 3;
constexpr std::int32_t tokens = 13;
constexpr auto fixtures = std::to_array<const char*>({"chat",
                                                      "llama",
                                                      "mistral",
                                                      "qwen2",
                                                      "qwen3",
                                                      "gemma3",
                                                      "gemma3_multimodal",
                                                      "gemma4",
                                                      "gemma4_unified",
                                                      "phi3",
                                                      "smollm3",
                                                      "ministral",
                                                      "ministral3",
                                                      "gpt2",
                                                      "mixtral",
                                                      "qwen3_moe",
                                                      "qwen3_moe_mixed",
                                                      "gemma4_moe",
                                                      "gpt_oss",
                                                      "deepseek_v3",
                                                      "deepseek_v3_lite",
                                                      "granitemoe"});

DecoderConfig config_of(const std::string& fixture) {
  return DecoderConfig(Checkpoint(decoder_fixture(fixture)).config());
}

Weights weights_of(const std::string& fixture) {
  return Checkpoint(decoder_fixture(fixture)).weights();
}

DecoderNetwork network_of(const std::string& fixture) {
  return {config_of(fixture), weights_of(fixture)};
}

Arrays arrays_of(const std::string& fixture) {
  const Weights weights = weights_of(fixture);
  Arrays arrays;
  for (const std::string& name : weights.names()) arrays[name] = weights.array(name);
  return arrays;
}

Array ids_of(const std::string& fixture) {
  return decoder_expected(fixture, "input_ids").to(DType::i32);
}

class DecoderGraphs : public testing::TestWithParam<std::string> {
 protected:
  NamedArrays run(const Graph& graph, const NamedArrays& inputs) const {
    CompileOptions options = CompileOptions::profile("prefill", Precision::f32);
    options.verify_passes = true;
    return Executable(graph, device, options)(inputs);
  }

  double error(const DecoderNetwork& network, const std::string& fixture,
               const std::string& expected = "logits") const {
    const NamedArrays results =
        run(network.logits(batch, tokens), {{"input_ids", ids_of(fixture)}});
    return relative_error(results.at("logits"), decoder_expected(fixture, expected));
  }

  const Device device{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(On, DecoderGraphs, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(DecoderGraphs, EveryFamilyMatchesTransformers) {
  for (const char* fixture : fixtures) {
    EXPECT_LT(error(network_of(fixture), fixture), tolerance) << fixture;
  }
}

TEST_P(DecoderGraphs, EveryScalingWindowAndOlderSpellingMatchesTransformers) {
  int variants = 0;
  for (const char* fixture : fixtures) {
    for (const auto& file :
         std::filesystem::directory_iterator(decoder_fixture(fixture) / "expected")) {
      const std::string name = file.path().stem();
      if (file.path().extension() != ".json" || name == "results") continue;
      const DecoderNetwork network(DecoderConfig(Config::read(file)), weights_of(fixture));
      EXPECT_LT(error(network, fixture, name), tolerance) << file;
      ++variants;
    }
  }
  EXPECT_EQ(variants, 21);
}

// The windows are 5 tokens long. Rows differ in length and slot, and the padding is overwritten.
TEST_P(DecoderGraphs, CachedDecodingEqualsAFullPass) {
  const DecoderCaches caches{.slots = 4, .capacity = 17};
  for (const char* fixture : fixtures) {
    SCOPED_TRACE(fixture);
    const DecoderNetwork network = network_of(fixture);
    auto feed = [&, cached = NamedArrays()](const Executable& executable, const Ints& from,
                                            std::int64_t count) mutable {
      cached.insert({{"input_ids", cut<std::int32_t>(ids_of(fixture), from, count)},
                     {"positions", ints(from)},
                     {"cache_lengths", ints(from)},
                     {"slots", ints({3, 0, 2})}});
      cached = executable(cached);
      const Array expected = cut<float>(decoder_expected(fixture, "logits"), from, count);
      EXPECT_LT(relative_error(cached.extract("logits").mapped(), expected), tolerance) << from[0];
    };
    const CompileOptions options = CompileOptions::profile("decode", Precision::f32);
    const Executable prefill(network.prefill(batch, 4, caches), device, options);
    const Executable step(network.step(batch, caches), device, options);
    feed(prefill, {0, 0, 0}, 4);
    feed(prefill, {4, 1, 3}, 4);
    for (std::int32_t at = 8; at < tokens; ++at) feed(step, {at, at - 5, at - 1}, 1);
  }
}

// The three prompts differ in length and run together. A full pass then checks each choice.
TEST_P(DecoderGraphs, TheTokenLoopChoosesAsAFullPassWould) {
  for (const char* fixture : {"gemma4", "gemma4_unified", "phi3", "smollm3", "ministral3", "gpt2",
                              "qwen3_moe", "gpt_oss", "deepseek_v3"}) {
    const DecoderNetwork network = network_of(fixture);
    const auto model = decoder::open_language_model(network, device, {.precision = Precision::f32});
    generate::Scheduler scheduler(*model);
    Array ids = ids_of(fixture);
    const std::span<TokenId> all = ids.mutable_values<TokenId>();
    std::list<generate::Completion> jobs;
    const auto prompt_size = [](std::int64_t row) { return 10 - row; };
    for (std::int64_t row = 0; row < batch; ++row) {
      scheduler.add(jobs.emplace_back(all.subspan(row * tokens, prompt_size(row)), 3));
    }
    while (!std::ranges::all_of(jobs, &generate::Completion::is_over)) scheduler.advance();
    for (std::int64_t row = 0; generate::Completion & job : jobs) {
      job.publish();
      ASSERT_EQ(job.published.size(), 3) << fixture;
      std::ranges::transform(job.published, &all[row * tokens + prompt_size(row)],
                             &generate::Completion::Token::id);
      ++row;
    }
    const Array logits = run(network.logits(batch, tokens), {{"input_ids", ids}}).at("logits");
    const std::int64_t choices = network.config().vocabulary;
    for (std::int64_t i = 0; i < 3 * batch; ++i) {
      const std::int64_t at = i / 3 * tokens + prompt_size(i / 3) + i % 3;
      const std::span before = logits.values<float>().subspan((at - 1) * choices, choices);
      EXPECT_EQ(all[at], std::ranges::max_element(before) - before.begin()) << fixture << " " << at;
    }
  }
}

TEST_P(DecoderGraphs, GiveLogitsOnlyWhereAsked) {
  const Ints wanted = {12, 0, 7};
  const NamedArrays results =
      run(network_of("gemma3").logits(batch, tokens, {.logit_indices = 1}),
          {{"input_ids", ids_of("gemma3")}, {"logit_indices", ints(wanted).reshaped({batch, 1})}});
  const Array expected = cut<float>(decoder_expected("gemma3", "logits"), wanted, 1);
  EXPECT_LT(relative_error(results.at("logits"), expected), tolerance);
}

// RoPE sees only differences of position, so an offset changes nothing but the rounding.
TEST_P(DecoderGraphs, PositionsAreApartFromCacheLengths) {
  const Graph graph = network_of("qwen3").prefill(batch, tokens, {.slots = batch, .capacity = 16});
  const auto from = [&](const Ints& positions) {
    return run(graph, {{"input_ids", ids_of("qwen3")},
                       {"positions", ints(positions)},
                       {"cache_lengths", ints({0, 0, 0})},
                       {"slots", ints({0, 1, 2})}});
  };
  const NamedArrays late = from({700, 3, 90});
  EXPECT_LT(relative_error(late.at("logits"), decoder_expected("qwen3", "logits")), tolerance);
  EXPECT_GT(relative_error(late.at("cache.0.key"), from({0, 0, 0}).at("cache.0.key")), 0.1);
}

TEST_P(DecoderGraphs, TakeRopeTablesFromTheCaller) {
  const DecoderNetwork network = network_of("gemma3");
  NamedArrays inputs = {{"input_ids", ids_of("gemma3")}};
  for (const auto& [slot, rope] : network.config().ropes) {
    std::vector<float> cos, sin;
    for (int position = 0; position < 20; ++position) {
      for (const float frequency : rope.frequencies) {
        cos.push_back(std::cos(static_cast<float>(position) * frequency));
        sin.push_back(std::sin(static_cast<float>(position) * frequency));
      }
    }
    const std::string suffix = slot.empty() ? "" : "_" + slot;
    inputs["rope_cos" + suffix] = Array({20, 4}, cos);
    inputs["rope_sin" + suffix] = Array({20, 4}, sin);
  }
  const Graph graph = network.logits(batch, tokens, {.rope_rows = 20});
  const Array expected = decoder_expected("gemma3", "logits");
  EXPECT_LT(relative_error(run(graph, inputs).at("logits"), expected), tolerance);
  std::swap(inputs.at("rope_sin"), inputs.at("rope_sin_local"));
  EXPECT_GT(relative_error(run(graph, inputs).at("logits"), expected), 0.01);
}

TEST_P(DecoderGraphs, ServeAsATextEncoder) {
  const Graph graph =
      network_of("qwen3").hidden_states(batch, tokens, {1}, {.attention_mask = true});
  const Array mask = decoder_expected("qwen3", "attention_mask").to(DType::boolean);
  const NamedArrays results =
      run(graph, {{"input_ids", ids_of("qwen3")}, {"attention_mask", mask}});
  const Array expected = decoder_expected("qwen3", "masked_hidden_states");
  EXPECT_LT(relative_error(results.at("hidden_states.1"), expected), tolerance);
  EXPECT_THAT(describe(graph, device, {}, CompileStage::hir),
              AllOf(HasSubstr("layers.0."), testing::Not(HasSubstr("layers.1."))));
}

TEST_P(DecoderGraphs, TiedWeightsMayBeStoredUnderEitherNameOrBoth) {
  Arrays arrays = arrays_of("qwen2");
  ASSERT_FALSE(arrays.contains("lm_head.weight"));
  arrays["lm_head.weight"] = arrays.at("model.embed_tokens.weight");
  EXPECT_LT(error({config_of("qwen2"), Weights(arrays)}, "qwen2"), tolerance);
  arrays.erase("model.embed_tokens.weight");
  EXPECT_LT(error({config_of("qwen2"), Weights(arrays)}, "qwen2"), tolerance);
}

TEST_P(DecoderGraphs, TakeFrequencyDivisorsFromAWeight) {
  Arrays arrays = arrays_of("llama");
  arrays["model.rope_freqs.weight"] = Array({4}, std::vector<float>(4, 2.5F));
  DecoderConfig config = config_of("llama");
  config.ropes[""] = {
      .frequencies = {1, std::pow(50.F, -.25F), std::pow(50.F, -.5F), std::pow(50.F, -.75F)}};
  EXPECT_LT(error({config, Weights(arrays)}, "llama", "linear"), tolerance);
}

double error_on_cpu(const DecoderNetwork& network, const std::string& fixture,
                    const std::string& expected = "logits") {
  const Executable executable(network.logits(batch, tokens), Device("cpu"));
  return relative_error(executable({{"input_ids", ids_of(fixture)}}).at("logits"),
                        decoder_expected(fixture, expected));
}

TEST(DecoderCheckpoints, GgufFilesOfLlamaCppsAndOfOursMatchTransformers) {
  const test::TemporaryFolder folder;
  for (const std::string fixture :
       {"gemma4", "gemma4_unified", "gpt2", "ministral3", "phi3", "smollm3", "mixtral", "qwen3_moe",
        "gemma4_moe", "gpt_oss", "deepseek_v3", "deepseek_v3_lite", "granitemoe"}) {
    save_gguf(Checkpoint(decoder_fixture(fixture)), folder / "ours.gguf", {.type = DType::f32});
    for (const auto& path :
         {folder / "ours.gguf",
          test::source_path("tests/fixtures/gguf/converted") / (fixture + ".gguf")}) {
      const auto [config, weights] = decoder::open_decoder_source(Checkpoint(path));
      EXPECT_LT(error_on_cpu({DecoderConfig(config), weights}, fixture), tolerance)
          << fixture << " " << path;
    }
  }
}

TEST(DecoderCheckpoints, ALongContextHasLongRopesLaterFrequenciesThroughout) {
  const DecoderConfig config(Config::read(decoder_fixture("phi3") / "expected/long.json"));
  EXPECT_EQ(decoder::longest_context(config), 8);
  const DecoderConfig longer = decoder::for_context(config, 9);
  EXPECT_EQ(decoder::longest_context(longer), 64);
  EXPECT_LT(error_on_cpu({longer, weights_of("phi3")}, "phi3", "long"), tolerance);
}

TEST(DecoderCheckpoints, LearnedPositionsBoundTheContext) {
  EXPECT_THAT(error_of([] {
                decoder::open_language_model(network_of("gpt2"), Device("cpu"), {.context = 65});
              }),
              HasSubstr("learned 64 positions"));
}

TEST(DecoderCheckpoints, AModelThatSeesAheadGivesNoLogits) {
  DecoderConfig config = config_of("gemma3");
  config.is_causal = false;
  EXPECT_THAT(error_of([&] { DecoderNetwork(config, weights_of("gemma3")).logits(1, 1); }),
              HasSubstr("use_bidirectional_attention"));
}

TEST(DecoderCheckpoints, WeightsMustFitTheConfig) {
  const auto refusal = [](const std::function<void(DecoderConfig&, Arrays&)>& change) {
    DecoderConfig config = config_of("llama");
    Arrays arrays = arrays_of("llama");
    change(config, arrays);
    return error_of([&] { DecoderNetwork(config, Weights(arrays)); });
  };
  EXPECT_THAT(refusal([](auto&, Arrays& a) { a.erase("lm_head.weight"); }),
              HasSubstr("'tie_word_embeddings' off"));
  EXPECT_THAT(refusal([](auto&, Arrays& a) { a.erase("model.layers.1.mlp.up_proj.bias"); }),
              HasSubstr("layers.1.mlp.up_proj.bias"));
  EXPECT_THAT(refusal([](auto&, Arrays& a) { a.clear(); }), HasSubstr("not the weights"));
  EXPECT_THAT(refusal([](DecoderConfig& c, auto&) { c.mlp_width = 30; }), HasSubstr("[30, 24]"));
  EXPECT_THAT(refusal([](DecoderConfig& c, auto&) { c.layers.pop_back(); }),
              HasSubstr("more than the 1 layers"));
}

TEST(DecoderCheckpoints, SettingsThatCannotBeHonouredAreRefusedByName) {
  const auto cases = std::to_array<std::array<const char*, 3>>({
      {"bloom", R"("n_layer": 2)", "'bloom'"},
      {"gpt2", R"("n_head": 7)", "must divide"},
      {"gemma4_text", R"("enable_moe_block": true, "num_experts": 4)", "top_k_experts"},
      {"deepseek_v3", R"("scoring_func": "softmax")", "scoring_func"},
      {"deepseek_v3", R"("n_group": 7)", "7 equal groups"},
      {"gemma4_text", R"("num_kv_shared_layers": 27)", "with no keys"},
      {"smollm3", R"("no_rope_layers": [1])", "1 entries for 36 layers"},
      {"llama", R"("rope_scaling": {"rope_type": "mrope"})", "'mrope'"},
      {"llama", R"("rope_scaling": {"type": "linear", "factor": 0})", "'factor'"},
      {"llama", R"("rope_scaling": {"type": "longrope", "long_factor": [1]})", "'long_factor'"},
      {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {"llama", R"("num_key_value_heads": 5)", "must divide"},
      {"llama", R"("hidden_size": 0)", "hidden_size"},
      {"llama", R"("hidden_act": "xielu")", "xielu"},
      {"mistral", R"("num_hidden_layers": 1, "layer_types": ["chunked"])", "'chunked'"},
      {"gemma3_text", R"("layer_types": ["full_attention"])", "1 entries for 26 layers"},
      {"gemma3_text", R"("attn_logit_softcapping": 50)", "attn_logit_softcapping"},
  });
  for (const auto& [type, setting, named] : cases) {
    const Config config =
        Config::parse(fmt::format(R"({{"model_type": "{}", {}}})", type, setting));
    EXPECT_THAT(error_of([&] { DecoderConfig{config}; }), HasSubstr(named));
  }
}

TEST(DecoderCheckpoints, TheWeightsDecideTheAutomaticTypes) {
  const Device cpu("cpu");
  const auto stored_as = [](DType dtype) {
    Arrays arrays = arrays_of("chat");
    for (auto& [name, array] : arrays) {
      if (array.shape().size() == 2) array = array.to(DType::f32).to(dtype);
    }
    return DecoderNetwork(config_of("chat"), Weights(arrays));
  };
  EXPECT_EQ(stored_as(DType::f16).half_type(), DType::f16);
  EXPECT_EQ(stored_as(DType::f32).half_type(), DType::bf16);
  EXPECT_EQ(stored_as(DType::bf16).for_token_loop(cpu, Precision::automatic, 64, false).cache_type,
            DType::f32);
  EXPECT_EQ(stored_as(DType::q8_0).for_token_loop(cpu, Precision::automatic, 64, false).cache_type,
            DType::f16);
  EXPECT_EQ(stored_as(DType::q8_0).for_token_loop(cpu, Precision::f32, 64, false).cache_type,
            DType::f32);
  const DecoderNetwork at_load(config_of("chat"), weights_of("chat").quantised(DType::q8_0));
  EXPECT_EQ(at_load.for_token_loop(cpu, Precision::automatic, 64, false).cache_type, DType::f16);
}

}  // namespace
}  // namespace warploom
