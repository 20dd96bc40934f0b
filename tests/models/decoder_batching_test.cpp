// Calls from several threads that share one Decoder.

#include <future>
#include <latch>

#include "models/decoder/config.h"
#include "support/decoder.h"
#include "support/devices.h"
#include "support/speech.h"
#include "warploom/decoder.h"
#include "warploom/error.h"

namespace warploom {
namespace {

using test::error_of;
using testing::HasSubstr;

using Tokens = std::vector<TokenId>;

Tokens text_of(int length, int seed) {
  Tokens text(length);
  std::ranges::generate(text, [&] { return ++seed * 37 % 251; });
  return text;
}

/// Attention alone, recurrent layers alone, and both.
std::vector<std::filesystem::path> families() {
  return {test::decoder_fixture("chat"), test::source_path("tests/fixtures/recurrent/mamba2"),
          test::source_path("tests/fixtures/recurrent/qwen3_5")};
}

template <typename Work>
auto start(Work work) {
  return std::async(std::launch::async, std::move(work));
}

class DecoderBatching : public testing::TestWithParam<std::string> {
 protected:
  Decoder open(DecoderOptions options = {}, const std::filesystem::path& folder = families()[0]) {
    if (options.precision == Precision::automatic) options.precision = Precision::f32;
    return {Checkpoint(folder), device, options};
  }

  /// Holds a call in its callback, after a few tokens, until it is released.
  struct Hold {
    GenerateOptions options() {
      return {.max_tokens = 20, .cancelled = [this, runs = 0]() mutable {
                if (++runs != 4) return false;
                reached.count_down();
                released.wait();
                return false;
              }};
    }
    std::latch reached{1}, released{1};
  };

  const Device device{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(On, DecoderBatching, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(DecoderBatching, CallsThatComeAndGoGetWhatTheyWouldAlone) {
  if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver compiles too slowly";
  for (const auto& folder : families()) {
    SCOPED_TRACE(folder);
    const auto turn = [](const Decoder& decoder, int chat, Tokens& text) {
      const Tokens more = text_of(1 + chat * 7, chat);
      text.insert(text.end(), more.begin(), more.end());
      const Generation reply = decoder.generate(text, {.max_tokens = 20 - chat,
                                                       .temperature = chat % 2,
                                                       .top_k = chat % 3,
                                                       .seed = static_cast<std::uint64_t>(chat)});
      text.insert(text.end(), reply.tokens.begin(), reply.tokens.end());
    };
    const auto converse = [&](const Decoder& decoder, int chat) {
      Tokens text;
      turn(decoder, chat, text);
      text.back() ^= 1;  // Recurrent states then go back to their bookmark.
      text[text.size() - 2] ^= 1;
      turn(decoder, chat, text);
      return text;
    };
    const Decoder alone = open({}, folder);
    for (const int batch : {0, 5}) {
      const Decoder shared = open({.batch = batch}, folder);
      std::vector<std::future<Tokens>> chats(10);
      for (int i = 0; i < 10; ++i) chats[i] = start([&, i] { return converse(shared, i); });
      for (int i = 0; i < 10; ++i) EXPECT_EQ(chats[i].get(), converse(alone, i)) << i;
    }
  }
}

TEST_P(DecoderBatching, ACallThatStallsOrThrowsAffectsNoOther) {
  const Decoder decoder = open({.batch = 2});
  const Tokens prompt = text_of(5, 0), wanted = open().generate(prompt, {.max_tokens = 20}).tokens;
  Hold hold;
  auto stalled = start([&] { return decoder.generate(prompt, hold.options()); });
  hold.reached.wait();
  const auto give_up = [](std::string_view) { throw Error(ErrorKind::io, "the client left"); };
  EXPECT_THAT(error_of([&] { decoder.generate(prompt, {.on_text = give_up}); }), HasSubstr("left"));
  EXPECT_EQ(decoder.generate(prompt, {.max_tokens = 20}).tokens, wanted);
  hold.released.count_down();
  EXPECT_EQ(stalled.get().tokens, wanted);
}

TEST_P(DecoderBatching, ACallCanBeCancelledAndLeavesItsPlaceToTheNext) {
  const Decoder decoder = open({.batch = 1});
  const Generation cut = decoder.generate(
      {3}, {.cancelled = [asked = 0]() mutable { return ++asked > 2; }, .min_tokens = 200});
  EXPECT_EQ(cut.finish, FinishReason::cancelled);
  EXPECT_LE(cut.tokens.size(), 2);
  EXPECT_EQ(decoder.generate({1, 2}, {.max_tokens = 20, .min_tokens = 20}).tokens.size(), 20);
  EXPECT_THAT(error_of([&] { open({.batch = -1}); }), HasSubstr("batch"));
}

TEST_P(DecoderBatching, EachChatFindsItsOwnCacheAndSharesACommonOpening) {
  const Decoder decoder = open({.batch = 3}), fresh = open({.reproducible = true});
  std::vector<Tokens> chats(3, text_of(80, 100));
  for (const std::size_t reused : {80, 100, 120}) {
    for (int i = 0; i < 3; ++i) {
      const Tokens more = text_of(20, i);
      chats[i].insert(chats[i].end(), more.begin(), more.end());
      const Generation reply = decoder.generate(chats[i], {.max_tokens = 1, .logprobs = 0});
      EXPECT_EQ(reply.reused_tokens, reused == 80 && i == 0 ? 0 : reused);
      EXPECT_NEAR(reply.logprobs[0].logprob,
                  fresh.generate(chats[i], {.max_tokens = 1, .logprobs = 0}).logprobs[0].logprob,
                  1e-4);
    }
  }
}

TEST_P(DecoderBatching, CallsThatDoNotFitTheCacheTogetherGetWhatTheyWouldAlone) {
  if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver is too slow";
  const DecoderConfig c{Checkpoint(families().front()).config()};
  const std::size_t page_bytes =
      c.layers.size() * 2 * c.kv_heads * c.head_width * 64 * sizeof(float);
  const Decoder roomy = open(), tight = open({.token_loop = {.cache_memory = 5 * page_bytes}});
  const auto ask = [](const Decoder& decoder, int seed) {
    return decoder
        .generate(text_of(10, seed),
                  {.max_tokens = 200, .temperature = 1, .seed = 7, .min_tokens = 200})
        .tokens;
  };
  std::vector<std::future<Tokens>> calls(4);
  for (int i = 0; i < 4; ++i) calls[i] = start([&, i] { return ask(tight, i); });
  for (int i = 0; i < 4; ++i) EXPECT_EQ(calls[i].get(), ask(roomy, i)) << i;

  const Decoder tiny = open({.token_loop = {.cache_memory = 2 * page_bytes}});
  EXPECT_THAT(error_of([&] { tiny.generate(text_of(65, 0)); }),
              HasSubstr("no room for a prompt of 65"));
  EXPECT_EQ(tiny.generate(text_of(60, 0), {.min_tokens = 100}).finish, FinishReason::context_full);
}

TEST_P(DecoderBatching, AnEightBitCacheBarelyChangesTheLogits) {
  const GenerateOptions options{.max_tokens = 3, .logit_bias = {{9, 100}}, .logprobs = 0};
  const Generation exact = open().generate(text_of(100, 0), options);
  const Generation rounded =
      open({.token_loop = {.quantize_cache = true}}).generate(text_of(100, 0), options);
  for (std::size_t i = 0; i < 3; ++i) {
    EXPECT_NEAR(rounded.logprobs[i].logprob, exact.logprobs[i].logprob, 0.05);
    EXPECT_NE(rounded.logprobs[i].logprob, exact.logprobs[i].logprob);
  }
}

// At a high temperature and a low precision, the least change of a logit soon changes the text.
TEST_P(DecoderBatching, ReproducibleResultsAreTheSameAloneTogetherAndRepeated) {
  if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver takes a minute";
  const Decoder decoder = open({.precision = Precision::bf16, .batch = 8, .reproducible = true});
  const auto ask = [&] {
    return decoder.generate(text_of(30, 0), {.max_tokens = 100, .temperature = 3, .seed = 0});
  };
  const Tokens alone = ask().tokens;
  std::vector<std::future<Generation>> calls(8);
  for (auto& call : calls) call = start(ask);
  for (auto& call : calls) EXPECT_EQ(call.get().tokens, alone);
  EXPECT_EQ(ask().reused_tokens, 0);
}

}  // namespace
}  // namespace warploom
