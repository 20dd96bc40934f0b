// Images in chats, against transformers.

#include "support/vision.h"

#include <future>

#include "support/decoder.h"
#include "support/speech.h"
#include "warploom/decoder.h"
#include "warploom/gguf.h"

namespace warploom {
namespace {

using nlohmann::json;
using test::error_of;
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
  Generation reply = model.chat(chat_of(example), {.max_tokens = 6, .logprobs = 0});
  EXPECT_EQ(reply.prompt_tokens, example["prompt_tokens"].get<Tokens>());
  EXPECT_EQ(reply.tokens, example["tokens"].get<Tokens>());
  for (std::size_t i = 0; i < reply.logprobs.size(); ++i) {
    EXPECT_NEAR(reply.logprobs[i].logprob, example["logprobs"].at(i).get<double>(), 1e-4);
  }
  return reply;
}

Decoder open(const std::filesystem::path& path = test::vision_fixture(),
             const std::string& device = "cpu") {
  return {Checkpoint(path), Device(device), {Precision::f32}};
}

class ChatsWithImages : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(On, ChatsWithImages, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

// The first two chats have the same tokens and different images. The third spans several steps.
TEST_P(ChatsWithImages, MatchTransformersAndShareOnlyWhatIsTheSame) {
  const Decoder model = open(test::vision_fixture(), GetParam());
  const json cases = test::vision_cases();
  check_reply(model, cases[0]);
  const Generation other = check_reply(model, cases[1]);
  EXPECT_LE(other.reused_tokens, 8);
  const Generation again = check_reply(model, cases[0]);
  EXPECT_EQ(again.reused_tokens, again.prompt_tokens.size() - 1);
  EXPECT_GT(check_reply(model, cases[2]).prompt_tokens.size(), 128);
  check_reply(model, cases[3]);
}

TEST(ChatImages, MayRunTogether) {
  const Decoder model = open();
  const json cases = test::vision_cases();
  std::vector<std::future<Generation>> calls(2 * cases.size());
  for (std::size_t i = 0; i < calls.size(); ++i) {
    calls[i] = std::async(std::launch::async, check_reply, model, cases[i % cases.size()]);
  }
  for (std::future<Generation>& call : calls) EXPECT_EQ(call.get().tokens.size(), 6);
}

TEST(ChatImages, SurviveOurGgufFiles) {
  const test::TemporaryFolder folder;
  save_gguf(Checkpoint(test::vision_fixture()), folder / "model.gguf", {.type = DType::f32});
  check_reply(open(folder / "model.gguf"), test::vision_cases()[0]);
}

TEST(ChatImages, TheSpellingOfTheirTokenStaysText) {
  const std::vector<ChatMessage> chat{{"user", "<image>"}};
  const Decoder model = open();
  EXPECT_THAT(model.chat(chat, {.max_tokens = 0}).prompt_tokens,
              testing::Not(testing::Contains(model.tokenizer().find("<image>").value_or(0))));
}

TEST(ChatImages, CanBeCancelledWhileTheyAreEncoded) {
  const Generation reply =
      open().chat(chat_of(test::vision_cases()[0]), {.cancelled = [] { return true; }});
  EXPECT_EQ(reply.finish, FinishReason::cancelled);
  EXPECT_THAT(reply.tokens, testing::IsEmpty());
}

TEST(ChatImages, AreRefusedWhereTheyCannotGo) {
  std::vector<ChatMessage> chat = chat_of(test::vision_cases()[2]);
  EXPECT_THAT(error_of([&] { open(test::decoder_fixture("chat")).chat(chat); }),
              HasSubstr("takes no images"));
  chat.push_back(chat[0]);
  EXPECT_THAT(error_of([&] { open().chat(chat); }), HasSubstr("the context is full"));
  chat[1].content = "ééé";
  EXPECT_THAT(error_of([&] { open().chat(chat); }), HasSubstr("at byte 3"));
}

}  // namespace
}  // namespace warploom
