// Guessing ahead, and constrained replies, through a Decoder.

#include <cmath>
#include <future>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>
#include <regex>

#include "generate/completion.h"
#include "generate/scheduler.h"
#include "generate/speculation.h"
#include "models/decoder/token_loop.h"
#include "support/decoder.h"
#include "support/devices.h"
#include "support/safetensors.h"
#include "support/speech.h"
#include "warploom/decoder.h"

namespace warploom {
namespace {

using test::error_of;
using testing::HasSubstr;

using Tokens = std::vector<TokenId>;

class DecoderSpeculation : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver compiles too slowly";
  }

  Decoder open(TokenLoopOptions loop) const {
    return {checkpoint,
            test::shared_device(GetParam()),
            {.precision = Precision::f32, .token_loop = std::move(loop)}};
  }

  /// The same model with further layers that add nothing, so that a draft is worth its cost. That
  /// is a rough copy, which is often right, and not always.
  Decoder open_with_draft() const {
    constexpr int layers = 10;
    const Weights weights = checkpoint.weights(), first = weights / "model.layers.0";
    std::map<std::string, Array> arrays;
    for (const std::string& name : weights.names()) arrays[name] = weights.array(name);
    for (int layer = 0; layer < layers; ++layer) {
      for (const std::string& name : first.names()) {
        arrays.try_emplace("model.layers." + std::to_string(layer) + "." + name,
                           first.type(name).dtype, first.type(name).shape);
      }
    }
    std::filesystem::copy(test::decoder_fixture("chat"), folder.path());
    test::write_safetensors(folder / "model.safetensors", arrays);
    auto config = nlohmann::json::parse(read_text_file(folder / "config.json"));
    config["num_hidden_layers"] = layers;
    write_file(folder / "config.json", config.dump());
    return {
        Checkpoint(folder.path()),
        test::shared_device(GetParam()),
        {.precision = Precision::f32, .token_loop = {.draft = checkpoint.quantised(DType::q4_0)}}};
  }

  /// Among so few tokens, a reply soon repeats itself.
  static GenerateOptions narrow(std::int64_t tokens, double temperature) {
    return {.max_tokens = tokens,
            .temperature = temperature,
            .seed = 1,
            .logit_bias = {{40, 30}, {41, 30}, {42, 30}}};
  }

  const Checkpoint checkpoint{test::decoder_fixture("chat")};
  const test::TemporaryFolder folder;
};

INSTANTIATE_TEST_SUITE_P(On, DecoderSpeculation, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(DecoderSpeculation, NgramsChangeNoToken) {
  const Decoder plain = open({.speculate = false}), guessing = open({});
  for (const double temperature : {0.0, 0.1}) {
    const Generation wanted = plain.complete("Hello", narrow(200, temperature));
    const Generation actual = guessing.complete("Hello", narrow(200, temperature));
    EXPECT_EQ(actual.tokens, wanted.tokens);
    EXPECT_EQ(wanted.drafted_tokens, 0);
    EXPECT_GT(actual.accepted_tokens, 0);
  }
}

TEST_P(DecoderSpeculation, GuessingStopsWhereItMisses) {
  const Generation noise = open({}).complete("Hello", narrow(240, 100));
  EXPECT_LT(noise.drafted_tokens, 40);
}

struct Dictation final : generate::LogitRule {
  void apply(const generate::History& history, generate::LogitEdits& edits) override {
    edits.shift(reply[history.reply().size()], 1e9);
  }
  Tokens reply;
};

/// For a reply that copies its prompt and `jumps` before some tokens, with the guesses that would
/// be made on a GPU. A step with guesses takes half as long again there.
double gain_on_a_gpu(const std::function<bool(int)>& jumps) {
  const Checkpoint files(test::decoder_fixture("chat"));
  const auto model = decoder::open_language_model({DecoderConfig(files.config()), files.weights()},
                                                  Device("cpu"), {.context = 512});
  const generate::StepSizes sizes(true, 1);
  model->speculate_with(generate::ngram_speculator({sizes, false}));
  Tokens prompt(251);
  std::iota(prompt.begin(), prompt.end(), 0);
  const auto dictation = std::make_shared<Dictation>();
  for (int i = 0, place = 0; i < 128; place += jumps(++i) ? 38 : 1)
    dictation->reply.push_back(place % 251);
  generate::Completion job(prompt, 128);
  job.rules = {dictation};
  generate::Scheduler scheduler(*model);
  scheduler.add(job);
  double extra = 0;
  for (std::size_t drafted = 0; !job.is_over(); drafted = job.drafted) {
    scheduler.advance();
    if (job.drafted > drafted) extra += 0.5;
  }
  return 128 / (static_cast<double>(128 - job.accepted) + extra);
}

// In short runs, a match is right until the very token at which a guess can first be made.
TEST(NgramGuesses, LoseNextToNothingOnShortRunsAndGainOnLongOnes) {
  for (int run = 1; run <= 8; ++run)
    EXPECT_GT(gain_on_a_gpu([&](int i) { return i % run == 0; }), 0.98) << run;
  std::mt19937 random(1);
  for (unsigned tenths = 3; tenths < 10; ++tenths) {
    EXPECT_GT(gain_on_a_gpu([&](int) { return random() % 10 < tenths; }), 0.97) << tenths;
  }
  EXPECT_GT(gain_on_a_gpu([](int i) { return i % 24 == 0; }), 3);
}

TEST_P(DecoderSpeculation, ADraftModelChangesNoTokenAloneOrInABatch) {
  const Decoder plain = open({.speculate = false}), guessing = open_with_draft();
  const auto ask = [](const Decoder& decoder, int seed) {
    return decoder.complete("Hello", {.max_tokens = 70 + seed,
                                      .temperature = seed % 2,
                                      .repetition_penalty = 1.2,
                                      .seed = static_cast<std::uint64_t>(seed),
                                      .min_tokens = 70});
  };
  const Generation first = ask(guessing, 1);
  EXPECT_EQ(first.tokens, ask(plain, 1).tokens);
  EXPECT_GT(first.accepted_tokens, 0);
  std::vector<std::future<Generation>> calls(3);
  for (int seed = 0; seed < 3; ++seed)
    calls[seed] = std::async(std::launch::async, ask, guessing, seed);
  for (int seed = 0; seed < 3; ++seed) EXPECT_EQ(calls[seed].get().tokens, ask(plain, seed).tokens);
}

// The two have different seeds, so that only their distributions can agree.
TEST_P(DecoderSpeculation, SampledSpeculationKeepsTheDistribution) {
  constexpr int draws = 1500;
  std::map<Tokens, std::array<double, 2>> counts;
  std::size_t drafted = 0, accepted = 0;
  for (const int side : {0, 1}) {
    const Decoder decoder = side == 0 ? open({.speculate = false}) : open_with_draft();
    GenerateOptions options = narrow(6, 2);
    for (int draw = 0; draw < draws; ++draw) {
      options.seed = side * draws + draw;
      const Generation reply = decoder.complete("Hello", options);
      ++counts[{reply.tokens.begin() + 2, reply.tokens.begin() + 5}].at(side);
      drafted += reply.drafted_tokens, accepted += reply.accepted_tokens;
    }
  }
  EXPECT_GT(accepted, draws);
  EXPECT_LT(accepted, drafted);
  double chi_squared = 0;
  for (const auto& [tokens, pair] : counts)
    chi_squared += std::pow(pair[0] - pair[1], 2) / (pair[0] + pair[1]);
  const auto freedom = static_cast<double>(counts.size() - 1);
  EXPECT_GT(freedom, 10);
  EXPECT_LT(chi_squared, freedom + 4 * std::sqrt(2 * freedom));
}

TEST_P(DecoderSpeculation, RefusesADraftThatCannotServe) {
  EXPECT_THAT(error_of([&] { open({.speculate = false, .draft = checkpoint}); }),
              HasSubstr("speculation"));
  const Checkpoint recurrent(test::source_path("tests/fixtures/recurrent/mamba2"));
  EXPECT_THAT(error_of([&] { open({.draft = recurrent}); }),
              testing::AnyOf(HasSubstr("recurrent"), HasSubstr("tokenizer")));
}

TEST_P(DecoderSpeculation, ConstrainedRepliesMatchWithAndWithoutGuesses) {
  const Decoder plain = open({.speculate = false}), guessing = open_with_draft();
  const auto ask = [&](GenerateOptions options) {
    options.temperature = 1, options.seed = 5;
    const Generation reply = plain.complete("Hello", options);
    EXPECT_EQ(reply.finish, FinishReason::end_token);
    EXPECT_EQ(guessing.complete("Hello", options).text, reply.text);
    return reply.text;
  };
  EXPECT_TRUE(
      std::regex_match(ask({.regex = R"([a-c]{20}-\d{3})"}), std::regex(R"([a-c]{20}-\d{3})")));
  EXPECT_THAT(ask({.grammar = "root ::= \"(\" (\"é\" | \"織\") \")\""}),
              testing::AnyOf("(é)", "(織)"));
  const auto json =
      nlohmann::json::parse(ask({.json_schema = R"({"type": "object", "required": ["n", "ok"],
      "properties": {"n": {"type": "integer", "minimum": 3, "maximum": 40}, "ok": {"type": "boolean"}}})"}));
  EXPECT_TRUE(json.at("ok").is_boolean());
  EXPECT_TRUE(json.at("n") >= 3 && json.at("n") <= 40);
  EXPECT_THAT(
      error_of([&] { plain.complete("Hello", {.regex = "a", .grammar = "root ::= \"a\""}); }),
      HasSubstr("only one"));
}

}  // namespace
}  // namespace warploom
