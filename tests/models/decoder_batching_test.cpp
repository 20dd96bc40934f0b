// Calls from several threads that share one Decoder.

#include <atomic>
#include <cmath>
#include <future>
#include <latch>
#include <random>

#include "models/decoder/config.h"
#include "models/decoder/seating.h"
#include "support/decoder.h"
#include "support/speech.h"
#include "warploom/error.h"

namespace warploom {
namespace {

using decoder::Sampler;
using decoder::Shortlist;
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

TEST_P(DecoderBatching, AStepGivesEachRowItsOwnTokenAndLeavesOtherSlotsAlone) {
  for (const auto& folder : families()) {
    SCOPED_TRACE(folder);
    const Checkpoint checkpoint(folder);
    const DecoderConfig config(checkpoint.config());
    decoder::Engine engine({config, checkpoint.weights()}, device, Precision::f32);
    decoder::Session shared(engine, {4, 64}), alone(engine, {1, 64});
    Sampler greedy({}, config.vocabulary, 0);
    const auto feed = [](decoder::Session& session, int slot, std::span<const TokenId> tokens) {
      while (!tokens.empty()) tokens = tokens.subspan(session.feed_some(slot, tokens));
    };
    for (int slot = 0; slot < 4; ++slot) feed(shared, slot, text_of(3 + 5 * slot, 9 * slot));
    // Three rows are padded to four, so the fourth slot in turn has an idle row.
    for (int idle = 0; idle < 8; ++idle) {
      std::vector<decoder::Session::Row> rows;
      for (int i = 1; i < 4; ++i) rows.push_back({(idle + i) % 4, 17 * idle + i});
      shared.step(rows);
      shared.fetch_logits(true);
      for (std::size_t row = 0; row < rows.size(); ++row) {
        alone.truncate(0, 0);
        feed(alone, 0, shared.tokens(rows[row].slot));
        alone.fetch_logits(false);
        EXPECT_EQ(shared.choose(row, greedy), alone.choose(0, greedy)) << idle << " " << row;
      }
    }
  }
}

TEST_P(DecoderBatching, CallsThatComeAndGoGetWhatTheyWouldAlone) {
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

TEST_P(DecoderBatching, ACallCanBeCancelledWhileItWaitsForASlot) {
  const Decoder decoder = open({.batch = 1});
  Hold hold;
  auto first = start([&] { return decoder.generate({1, 2}, hold.options()); });
  hold.reached.wait();
  const Generation second = decoder.generate({3}, {.cancelled = [] { return true; }});
  EXPECT_EQ(second.finish, FinishReason::cancelled);
  hold.released.count_down();
  EXPECT_EQ(first.get().tokens.size(), 20);
  EXPECT_THAT(error_of([&] { open({.batch = -1}); }), HasSubstr("batch"));
}

TEST_P(DecoderBatching, AShortCallRunsBetweenThePiecesOfALongPrompt) {
  const Decoder decoder = open({.batch = 2});
  int pieces = 0;
  const auto between_pieces = [&] {
    ++pieces;
    EXPECT_EQ(decoder.generate({7}, {.max_tokens = 3}).tokens.size(), 3);
    return false;
  };
  const Tokens prompt = text_of(250, 0);
  EXPECT_EQ(decoder.generate(prompt, {.max_tokens = 1, .cancelled = between_pieces}).tokens,
            open().generate(prompt, {.max_tokens = 1}).tokens);
  EXPECT_GE(pieces, 2);
}

TEST_P(DecoderBatching, EachChatFindsItsOwnCache) {
  const Decoder decoder = open({.batch = 3});
  std::vector<Tokens> chats(3, text_of(4, 100));
  for (const std::size_t reused : {0, 24, 44}) {
    for (int i = 0; i < 3; ++i) {
      const Tokens more = text_of(20, i);
      chats[i].insert(chats[i].end(), more.begin(), more.end());
      EXPECT_EQ(decoder.generate(chats[i], {.max_tokens = 1}).reused_tokens, reused);
    }
  }
}

TEST_P(DecoderBatching, ALargeCacheThatFailedIsNotGivenToTheNextCall) {
  const Checkpoint checkpoint(families()[0]);
  decoder::Engine engine({DecoderConfig(checkpoint.config()), checkpoint.weights()}, device,
                         Precision::f32);
  decoder::Seating seating(engine, 0, false, {});
  const Tokens prompt = {1, 2};
  for (const bool failed : {false, true}) {
    seating.release(seating.take(prompt, 256).value(), failed);
    const decoder::Seat next = seating.take(prompt, 16).value();
    EXPECT_EQ(next.session->size().context, failed ? 16 : 256);
    seating.release(next, false);
  }
}

// At a high temperature and a low precision, the least change of a logit soon changes the text.
TEST_P(DecoderBatching, ReproducibleResultsAreTheSameAloneTogetherAndRepeated) {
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

TEST_P(DecoderBatching, AShortlistLeadsToTheSameTokenAsTheWholeRow) {
  constexpr std::int64_t rows = 4, vocabulary = 33001;
  std::mt19937 random(1);
  std::vector<float> logits(rows * vocabulary);
  // So few values that the likeliest tie.
  for (float& logit : logits) logit = static_cast<float>(random() % 900) / 64;
  logits[2 * vocabulary - 1] = 15;
  logits[2 * vocabulary + 20000] = NAN;
  logits[3 * vocabulary + 30000] = -INFINITY;
  const Array all({rows, 1, vocabulary}, logits);
  Shortlist shortlist(Executable(Shortlist::graph(all.shape().front(), all.shape().back()), device),
                      Buffer(device, all));
  shortlist.fetch();
  for (const int row : {0, 1}) {
    const decoder::Candidates candidates = shortlist.row(row);
    for (const decoder::Sampling& sampling :
         {decoder::Sampling{}, {.temperature = 2, .top_k = Shortlist::blocks, .top_p = 0.99}}) {
      Sampler whole(sampling, vocabulary, 3), part(sampling, vocabulary, 3);
      ASSERT_TRUE(part.looks_only_at(Shortlist::blocks));
      for (int draw = 0; draw < 300; ++draw) {
        ASSERT_EQ(candidates.token_at(part.choose(candidates.logits)),
                  whole.choose(std::span(logits).subspan(row * vocabulary, vocabulary)));
      }
    }
  }
  for (const int row : {2, 3}) {
    EXPECT_FALSE(
        std::ranges::all_of(shortlist.row(row).logits, [](float x) { return std::isfinite(x); }));
  }
  EXPECT_FALSE(Sampler({.temperature = 1}, vocabulary, 0).looks_only_at(64));
  EXPECT_FALSE(Sampler({.repetition_penalty = 2}, vocabulary, 0).looks_only_at(64));
}

}  // namespace
}  // namespace warploom
