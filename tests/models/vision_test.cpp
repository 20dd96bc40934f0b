// Images in chats, against transformers.

#include "support/vision.h"

#include <fstream>
#include <future>

#include "support/decoder.h"
#include "support/speech.h"
#include "warploom/decoder.h"
#include "warploom/gguf.h"

namespace warploom {
namespace {

using nlohmann::json;
using test::error_of;
using test::vision_cases;
using test::vision_fixture;
using test::vision_gguf;
using testing::HasSubstr;

using Tokens = std::vector<TokenId>;

std::vector<ChatMessage> chat_of(const json& example) {
  ChatMessage message{"user"};
  for (const std::string& part : example["parts"].get<std::vector<std::string>>()) {
    if (part.ends_with(".png")) {
      message.images.push_back({read_image(test::vision_image(part)), message.content.size()});
    } else {
      message.content += part;
    }
  }
  return {message};
}

Generation check_reply(const Decoder& model, const json& example) {
  SCOPED_TRACE(example["parts"].dump());
  Generation reply = model.chat(chat_of(example), {.max_tokens = 6, .logprobs = 5});
  EXPECT_EQ(reply.prompt_tokens, example["prompt_tokens"].get<Tokens>());
  EXPECT_EQ(reply.tokens, example["tokens"].get<Tokens>());
  std::vector<double> ours, theirs;
  for (const TokenLogprobs& place : reply.logprobs) {
    for (const auto& [token, logprob] : place.top) ours.push_back(logprob);
  }
  for (const json& place : example["logprobs"])
    theirs.insert(theirs.end(), place.begin(), place.end());
  EXPECT_THAT(ours, testing::Pointwise(testing::DoubleNear(1e-4), theirs));
  return reply;
}

Decoder open(const std::filesystem::path& path = vision_fixture(), DecoderOptions options = {},
             const std::string& device = "cpu") {
  options.precision = Precision::f32;
  return {Checkpoint(path), Device(device), options};
}

std::vector<std::string> vision_families() {
  return {"smolvlm", "qwen3_vl", "qwen3_vl_moe", "qwen3_5",       "qwen3_5_moe",
          "gemma3",  "gemma4",   "gemma4_small", "gemma4_unified"};
}

using DeviceAndFamily = std::tuple<std::string, std::string>;

std::string label_of(const testing::TestParamInfo<DeviceAndFamily>& info) {
  return test::device_label({std::get<0>(info.param), 0}) + "_" + std::get<1>(info.param);
}

/// Each size of step takes lavapipe seconds to compile, so Vulkan has one family of each kind.
std::vector<DeviceAndFamily> for_several_chats() {
  std::vector<DeviceAndFamily> all;
  for (const std::string& device : test::usable_devices()) {
    for (const std::string& family : vision_families()) {
      if (!device.starts_with("vulkan") || family == "qwen3_vl" || family == "gemma3")
        all.emplace_back(device, family);
    }
  }
  return all;
}

class ChatWithImage : public testing::TestWithParam<DeviceAndFamily> {};
class ChatsWithImages : public testing::TestWithParam<DeviceAndFamily> {};

INSTANTIATE_TEST_SUITE_P(On, ChatWithImage,
                         testing::Combine(testing::ValuesIn(test::usable_devices()),
                                          testing::ValuesIn(vision_families())),
                         label_of);
INSTANTIATE_TEST_SUITE_P(On, ChatsWithImages, testing::ValuesIn(for_several_chats()), label_of);

// All the GGUF files lie in one folder, so each model must find its own encoder.
TEST_P(ChatWithImage, MatchesTransformersFromAFolderAndFromGgufAndMmprojFiles) {
  const auto& [device, family] = GetParam();
  for (const std::filesystem::path& path : {vision_fixture(family), vision_gguf(family)}) {
    SCOPED_TRACE(path.string());
    check_reply(open(path, {}, device), vision_cases(family)[0]);
  }
}

// The first two chats have the same tokens and different images. The third spans several steps.
TEST_P(ChatsWithImages, MatchTransformersAndShareOnlyWhatIsTheSame) {
  const auto& [device, family] = GetParam();
  const Decoder model = open(vision_fixture(family), {}, device);
  const json cases = vision_cases(family);
  check_reply(model, cases[0]);
  EXPECT_LE(check_reply(model, cases[1]).reused_tokens, 8);
  const Generation again = check_reply(model, cases[0]);
  EXPECT_GE(again.reused_tokens, again.prompt_tokens.size() - 8);
  EXPECT_GT(check_reply(model, cases[2]).prompt_tokens.size(), 128);
  for (std::size_t i = 3; i < cases.size(); ++i) check_reply(model, cases[i]);
}

class ImagesOfFamily : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Each, ImagesOfFamily, testing::ValuesIn(vision_families()),
                         [](const auto& info) { return info.param; });

TEST_P(ImagesOfFamily, SurviveOurGgufFiles) {
  const test::TemporaryFolder folder;
  const Checkpoint source(vision_fixture(GetParam()));
  save_gguf(source, folder / "model.gguf", {.type = DType::f32});
  DecoderOptions options;
  if (GetParam() == "gemma3") options.mmproj = source;  // Its file is one for llama.cpp.
  check_reply(open(folder / "model.gguf", options), vision_cases(GetParam())[0]);
}

// Gemma 4's cache has room for 13 pages, and its chats have 5, 5, 9 and 1.
TEST_P(ImagesOfFamily, MayRunTogether) {
  const std::size_t memory = GetParam() == "gemma4" ? (13 * 48) << 10 : 0;
  const Decoder model = open(vision_fixture(GetParam()), {.token_loop = {.cache_memory = memory}});
  const json cases = vision_cases(GetParam());
  std::vector<std::future<Generation>> calls(2 * cases.size());
  for (std::size_t i = 0; i < calls.size(); ++i) {
    calls[i] = std::async(std::launch::async,
                          [&, i] { return check_reply(model, cases[i % cases.size()]); });
  }
  for (std::future<Generation>& call : calls) EXPECT_EQ(call.get().tokens.size(), 6);
}

TEST(ChatImages, AreNotNeededByADraftModel) {
  for (const std::string family : {"qwen3_vl", "gemma3"}) {
    const Checkpoint draft(vision_fixture(family));
    check_reply(open(vision_fixture(family), {.token_loop = {.draft = draft}}),
                vision_cases(family)[2]);
  }
}

TEST(ChatImages, SeeEachOtherThroughACacheOf8Bits) {
  const json example = vision_cases("gemma3")[0];
  const Generation reply = open(vision_fixture("gemma3"), {.token_loop = {.quantize_cache = true}})
                               .chat(chat_of(example), {.max_tokens = 1, .logprobs = 0});
  EXPECT_NEAR(reply.logprobs.at(0).logprob, example["logprobs"][0][0].get<double>(), 0.03);
}

TEST(ChatImages, KeepWithinQwensLimitsOfSize) {
  const test::TemporaryFolder folder;
  std::filesystem::copy(vision_fixture("qwen3_vl"), folder / "model");
  std::filesystem::remove(folder / "model/processor_config.json");
  std::ofstream(folder / "model/preprocessor_config.json")
      << R"({"min_pixels": 64, "max_pixels": 480})";
  const Decoder model = open(folder / "model");
  for (const json& example : vision_cases("qwen3_vl", "from_4_to_30_tokens.json"))
    check_reply(model, example);
  EXPECT_THAT(error_of([&] { model.chat(chat_of({{"parts", {"thin.png"}}})); }),
              HasSubstr("1 by 300 pixels"));
}

TEST(Mmproj, MayBeNamedAndMayBeFromAnOlderConverter) {
  const test::TemporaryFolder folder;
  std::filesystem::copy(vision_gguf("smolvlm"), folder / "alone.gguf");
  const json cases = vision_cases();
  const Decoder alone = open(folder / "alone.gguf");
  check_reply(alone, cases[3]);
  EXPECT_THAT(error_of([&] { alone.chat(chat_of(cases[0])); }),
              HasSubstr("without an mmproj file"));
  const Checkpoint older(vision_gguf("smolvlm").parent_path() / "older/mmproj-model-bf16.gguf");
  check_reply(open(folder / "alone.gguf", {.mmproj = older}), cases[0]);
}

TEST(Mmproj, OfAnotherModelIsRefused) {
  const auto error = [](const std::string& model, const std::string& mmproj) {
    return error_of([&] { open(vision_gguf(model), {.mmproj = Checkpoint(vision_gguf(mmproj))}); });
  };
  EXPECT_THAT(error("gemma3", "mmproj-smolvlm"), HasSubstr("of width 64, and this one has 22"));
  EXPECT_THAT(error("gemma3", "mmproj-gemma4"), HasSubstr("another family"));
  EXPECT_THAT(error("qwen3_5", "mmproj-qwen3_vl"), HasSubstr("deepstack"));
  EXPECT_THAT(error("gemma3", "gemma3"), HasSubstr("is no mmproj file"));
}

TEST(ChatImages, TheSpellingOfTheirTokenStaysText) {
  std::vector<ChatMessage> chat = chat_of(vision_cases()[0]);
  const Decoder model = open();
  const std::size_t before = model.chat(chat, {.max_tokens = 0}).prompt_tokens.size();
  chat[0].content += "<image>";
  EXPECT_EQ(model.chat(chat, {.max_tokens = 0}).prompt_tokens.size(), before + 7);
}

TEST(ChatImages, CanBeCancelledWhileTheyAreEncoded) {
  const Generation reply =
      open().chat(chat_of(vision_cases()[0]), {.cancelled = [] { return true; }});
  EXPECT_EQ(reply.finish, FinishReason::cancelled);
  EXPECT_THAT(reply.tokens, testing::IsEmpty());
}

TEST(ChatImages, AreRefusedWhereTheyCannotGo) {
  std::vector<ChatMessage> chat = chat_of(vision_cases()[2]);
  EXPECT_THAT(error_of([&] { open(test::decoder_fixture("chat")).chat(chat); }),
              HasSubstr("takes no images"));
  chat.push_back(chat[0]);
  EXPECT_THAT(error_of([&] { open().chat(chat); }), HasSubstr("the context is full"));
  chat[1].content = "ééé";
  EXPECT_THAT(error_of([&] { open().chat(chat); }), HasSubstr("at byte 3"));
}

}  // namespace
}  // namespace warploom
