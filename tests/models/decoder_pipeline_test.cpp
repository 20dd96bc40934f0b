// Sampling, stopping, and generation from a prompt to text.

#include <cmath>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/files.h"
#include "base/utf8.h"
#include "models/decoder/stop_filter.h"
#include "support/decoder.h"
#include "support/devices.h"
#include "support/speech.h"
#include "warploom/decoder.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using decoder::StopFilter;
using nlohmann::json;
using test::error_of;
using testing::AllOf;
using testing::HasSubstr;

using Tokens = std::vector<TokenId>;

TEST(DecoderStops, TextIsHeldBackOnlyWhileItMayMatch) {
  StopFilter filter({"aab", "終わり"});
  EXPECT_EQ(filter.add("xa"), "x");
  EXPECT_EQ(filter.add("aa"), "a");
  EXPECT_EQ(filter.add("c終"), "aac");
  EXPECT_EQ(filter.add("了 終わ"), "終了 ");
  EXPECT_FALSE(filter.stopped());
  EXPECT_EQ(filter.add("り aab"), "");
  EXPECT_TRUE(filter.stopped());
  EXPECT_EQ(filter.text(), "xaaac終了 ");

  StopFilter unfinished({"END"});
  EXPECT_EQ(unfinished.add("THE EN"), "THE ");
  EXPECT_EQ(unfinished.finish(), "EN");
  EXPECT_THAT(error_of([] { StopFilter({""}); }), HasSubstr("not empty"));
}

class DecoderPipeline : public testing::TestWithParam<std::string> {
 protected:
  DecoderPipeline() { fs::copy(test::decoder_fixture("chat"), folder.path()); }

  Decoder open(std::int64_t context = 0) const {
    return {Checkpoint(folder.path()), device, {Precision::f32, context}};
  }

  void set(const std::string& file, const json& changes) const {
    json settings = json::parse(read_text_file(folder / file));
    settings.update(changes);
    write_file(folder / file, settings.dump());
  }

  Tokens expected(const std::string& name, const std::string& key = "tokens") const {
    return results.at(name).at(key);
  }

  void expect_result(const Generation& actual, const std::string& name) const {
    EXPECT_EQ(actual.prompt_tokens, expected(name, "prompt_tokens"));
    EXPECT_EQ(actual.tokens, expected(name));
    EXPECT_EQ(actual.text, results.at(name).at("text").get<std::string>());
    EXPECT_EQ(actual.finish, FinishReason::max_tokens);
  }

  const test::TemporaryFolder folder;
  const Device device{GetParam(), {.strict = true}};
  const json results =
      json::parse(read_text_file(test::decoder_fixture("chat") / "expected/results.json"));
  const std::vector<ChatMessage> greeting = {{"system", "Be brief."}, {"user", "Hello"}};
  GenerateOptions options{.max_tokens = 24};
};

INSTANTIATE_TEST_SUITE_P(On, DecoderPipeline, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(DecoderPipeline, GreedySearchMatchesTransformers) {
  const Decoder decoder = open();
  expect_result(decoder.complete("Hello", options), "raw");
  expect_result(decoder.generate(expected("long", "prompt_tokens"), options), "long");
  expect_result(decoder.chat(greeting, options), "chat");
  options.repetition_penalty = 1.7;
  expect_result(decoder.complete("Hello", options), "penalised");
}

TEST_P(DecoderPipeline, StreamsWholeCharacters) {
  std::string streamed;
  options = {
      .max_tokens = 200, .temperature = 5, .seed = 0, .on_text = [&](std::string_view piece) {
        EXPECT_TRUE(is_utf8(piece) && !piece.empty());
        streamed += piece;
      }};
  const Generation result = open().complete("Hello", options);
  EXPECT_EQ(streamed, result.text);
  EXPECT_FALSE(streamed.empty());
}

TEST_P(DecoderPipeline, TakesDefaultsFromTheGenerationConfig) {
  set("generation_config.json", {{"repetition_penalty", 1.7}, {"max_new_tokens", 24}});
  expect_result(open().complete("Hello"), "penalised");

  set("generation_config.json", {{"repetition_penalty", 1}, {"do_sample", true}, {"top_k", 9}});
  const Decoder decoder = open();
  const Tokens sampled = decoder.complete("Hello", {.seed = 1}).tokens;
  EXPECT_EQ(decoder.complete("Hello", {.temperature = 1, .top_k = 9, .seed = 1}).tokens, sampled);
  EXPECT_NE(decoder.complete("Hello", {.seed = 2}).tokens, sampled);
  expect_result(decoder.complete("Hello", {.temperature = 0}), "raw");
}

TEST_P(DecoderPipeline, StopsAtAStringAnEndTokenOrWhenAsked) {
  const Tokens greedy = expected("raw");  // A broken character, and then "22m2".
  const Generation at_string = open().complete("Hello", {.stop = {"never", "2m"}});
  EXPECT_EQ(at_string.text, "\uFFFD2");
  EXPECT_EQ(at_string.finish, FinishReason::stop_string);

  set("generation_config.json", {{"eos_token_id", {257, greedy[3]}}});
  const Generation at_token = open().complete("Hello");
  EXPECT_EQ(at_token.tokens, Tokens(greedy.begin(), greedy.begin() + 4));
  EXPECT_EQ(at_token.text, "\uFFFD22");
  EXPECT_EQ(at_token.finish, FinishReason::end_token);

  const Decoder decoder = open();
  options.cancelled = [runs = 0]() mutable { return ++runs > 1; };
  EXPECT_EQ(decoder.generate(expected("chat", "prompt_tokens"), options).finish,
            FinishReason::cancelled);
  expect_result(decoder.chat(greeting, {.max_tokens = 24}), "chat");
}

TEST_P(DecoderPipeline, StopsAtSpecialTokens) {
  // The model can only write "2" and <turn> by turns.
  constexpr TokenId two = 17, turn = 258;
  Tokens others(264);
  std::iota(others.begin(), others.end(), 0);
  std::erase_if(others, [](TokenId token) { return token == two || token == turn; });
  set("generation_config.json", {{"suppress_tokens", others},
                                 {"begin_suppress_tokens", {turn}},
                                 {"bad_words_ids", {{two, two}, {turn, turn}}}});
  const Decoder decoder = open();
  const auto expect = [&](const char* stop, const char* text, std::size_t tokens) {
    std::string streamed;
    const Generation result = decoder.complete(
        "Hello",
        {.max_tokens = 8, .stop = {stop}, .on_text = [&](auto piece) { streamed += piece; }});
    EXPECT_EQ(result.text, text) << stop;
    EXPECT_EQ(streamed, text) << stop;
    EXPECT_EQ(result.tokens.size(), tokens) << stop;
  };
  expect("<turn>", "2", 2);
  expect("<turn>2", "2", 3);
  expect("2<turn>2<turn>", "", 4);
  expect("<turn>user", "2222", 8);
  expect("turn", "2222", 8);
  const Generation at_id = decoder.complete("Hello", {.stop_token_ids = {turn}});
  EXPECT_EQ(at_id.tokens, (Tokens{two, turn}));
  EXPECT_EQ(at_id.finish, FinishReason::end_token);
  EXPECT_THAT(error_of([&] { decoder.complete("Hello", {.stop_token_ids = {264}}); }),
              HasSubstr("stop_token_ids"));
}

TEST_P(DecoderPipeline, FollowsTheRulesOfTheGenerationConfig) {
  // The tokens are those of transformers' generate().
  const std::vector<std::pair<const char*, Tokens>> cases = {
      {R"({"no_repeat_ngram_size": 1})", {158, 17, 116, 218, 73, 178, 244, 72}},
      {R"({"no_repeat_ngram_size": 2, "max_new_tokens": 22})",
       {158, 17, 17, 76, 17, 137, 201, 108, 105, 218, 108,
        244, 62, 85, 4,  61, 17,  108, 55,  218, 17,  116}},
      {R"({"suppress_tokens": [17]})", {158, 76, 73, 158, 76, 73, 73, 116}},
      {R"({"begin_suppress_tokens": [158]})", {108, 105, 218, 17, 137, 6, 211, 108}},
      {R"({"bad_words_ids": [[17, 17], [137]]})", {158, 17, 116, 17, 73, 73, 73, 116}},
      {R"({"eos_token_id": 17, "min_new_tokens": 3})", {158, 76, 73, 158, 76, 17}},
      {R"({"eos_token_id": 17, "min_length": 8})", {158, 76, 17}},
      {R"({"stop_strings": "2m"})", {158, 17, 17, 76}},
      {R"({"stop_strings": ["x", "2m"]})", {158, 17, 17, 76}},
      {R"({"sequence_bias": [], "forced_bos_token_id": 9})", {158, 17, 17, 76, 17, 137, 201, 108}},
      {R"({"do_sample": true, "epsilon_cutoff": 0.9})", {158, 17, 17, 76, 17, 137, 201, 108}},
      {R"({"do_sample": true, "min_p": 1})", {158, 17, 17, 76, 17, 137, 201, 108}}};
  for (const auto& [settings, tokens] : cases) {
    write_file(folder / "generation_config.json", std::string(R"({"max_new_tokens": 8})"));
    set("generation_config.json", json::parse(settings));
    EXPECT_EQ(open().complete("Hello").tokens, tokens) << settings;
  }
  EXPECT_GT(open().complete("Hello", {.max_tokens = -1}).tokens.size(), 8);

  set("generation_config.json", {{"forced_bos_token_id", 9}, {"forced_eos_token_id", 2}});
  EXPECT_EQ(open().generate(Tokens{1}, {.max_tokens = 1}).tokens, Tokens{9});

  set("generation_config.json", {{"num_beams", 4}});
  EXPECT_THAT(error_of([&] { open().complete("Hello"); }), HasSubstr("'num_beams'"));
  expect_result(open().complete("Hello", {.max_tokens = 24, .temperature = 0}), "raw");
  set("generation_config.json", {{"guidance_scale", 2}});
  EXPECT_THAT(error_of([&] { open().complete("Hello", {.temperature = 0}); }),
              HasSubstr("'guidance_scale'"));
}

TEST_P(DecoderPipeline, EachCallHasAFreshSeedThatRepeatsIt) {
  const Decoder decoder = open();
  options.temperature = 2;
  options.min_tokens = 24;
  const Generation first = decoder.complete("Hello", options);
  EXPECT_NE(decoder.complete("Hello", options).tokens, first.tokens);
  options.seed = first.seed;
  EXPECT_EQ(open().complete("Hello", options).tokens, first.tokens);
}

TEST_P(DecoderPipeline, FiltersThatAreOffDoNotAskForSampling) {
  expect_result(open().complete("Hello", {.max_tokens = 24, .top_k = -1, .min_p = 0}), "raw");
}

TEST_P(DecoderPipeline, AHugePromptIsRefusedBeforeItIsTokenized) {
  const Decoder decoder = open();
  std::string huge;
  while (huge.size() < 1 << 20) huge += "終";
  const auto too_long = AllOf(HasSubstr("context is full"), HasSubstr("far more"));
  EXPECT_THAT(error_of([&] { decoder.complete(huge); }), too_long);
  for (const std::size_t place : {0, 1}) {
    std::vector<ChatMessage> messages = greeting;
    messages[place].content = huge;
    EXPECT_THAT(error_of([&] { decoder.chat(messages); }), too_long);
  }
}

TEST_P(DecoderPipeline, AChatReusesItsCache) {
  const Decoder decoder = open();
  std::vector<ChatMessage> messages = greeting;
  const Generation first = decoder.chat(messages, options);
  messages.insert(messages.end(), {{"assistant", first.text}, {"user", "More"}});
  const Generation second = decoder.chat(messages, options);
  EXPECT_EQ(first.reused_tokens, 0);
  EXPECT_GE(second.reused_tokens, first.prompt_tokens.size());
  EXPECT_EQ(second.tokens, open().chat(messages, options).tokens);

  const Generation again = decoder.chat(greeting, options);
  EXPECT_EQ(again.reused_tokens, first.prompt_tokens.size() - 1);
  expect_result(again, "chat");
}

TEST_P(DecoderPipeline, SaysWhenTheContextIsFull) {
  const Decoder decoder = open(45);
  const Generation result = decoder.chat(greeting);
  EXPECT_EQ(result.finish, FinishReason::context_full);
  const Tokens greedy = expected("chat");
  EXPECT_EQ(result.tokens, Tokens(greedy.begin(), greedy.begin() + 3));
  EXPECT_THAT(error_of([&] { decoder.generate(Tokens(45, 1)); }),
              AllOf(HasSubstr("context is full"), HasSubstr("45"), HasSubstr("256")));
  expect_result(decoder.complete("Hello", options), "raw");
}

TEST_P(DecoderPipeline, AChatMayUseTheModelsWholeContext) {
  set("config.json", {{"max_position_embeddings", 5000}});
  const Decoder decoder = open();
  expect_result(decoder.complete("Hello", options), "raw");
  if (!test::is_software(GetParam())) {
    const Generation whole = decoder.generate(Tokens(4090, 1), {.min_tokens = 5000});
    EXPECT_EQ(whole.tokens.size(), 910);
    EXPECT_EQ(whole.finish, FinishReason::context_full);
  }
  EXPECT_THAT(error_of([&] { decoder.generate(Tokens(5000, 1)); }), HasSubstr("made for no more"));
}

TEST_P(DecoderPipeline, RefusesWhatItCannotDo) {
  EXPECT_THAT(error_of([&] { open().generate({}); }), HasSubstr("empty"));
  EXPECT_THAT(error_of([&] { open().generate({264}); }), HasSubstr("token 264"));
  set("config.json", {{"rope_scaling", {{"type", "dynamic"}, {"factor", 2}}}});
  EXPECT_THAT(error_of([&] { open(257); }), HasSubstr("'dynamic'"));
  fs::remove(folder / "chat_template.jinja");
  EXPECT_THAT(error_of([&] { open().chat(greeting); }), HasSubstr("no chat template"));
  expect_result(open().complete("Hello", options), "raw");
  std::string weights = read_text_file(folder / "model.safetensors");
  weights.replace(weights.size() - 2, 2, "\xFF\xFF");  // A NaN in the last norm's gain.
  write_file(folder / "model.safetensors", weights);
  EXPECT_THAT(error_of([&] { open().complete("Hello"); }), HasSubstr("not finite"));
}

TEST_P(DecoderPipeline, AMissingChatTemplateIsLookedForOnce) {
  fs::remove(folder / "chat_template.jinja");
  const Decoder decoder = open();
  EXPECT_FALSE(decoder.has_chat_template());
  write_file(folder / "chat_template.jinja", std::string("{{ messages[0].content }}"));
  EXPECT_FALSE(decoder.has_chat_template());
}

TEST_P(DecoderPipeline, ThreadsShareADecoder) {
  const Decoder decoder = open();
  const std::jthread other([&] { expect_result(decoder.chat(greeting, options), "chat"); });
  expect_result(decoder.complete("Hello", options), "raw");
}

}  // namespace
}  // namespace warploom
