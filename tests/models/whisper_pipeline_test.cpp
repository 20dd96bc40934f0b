// Decoding on a device: the small fixture against transformers.

#include <fmt/core.h>

#include <cmath>
#include <deque>
#include <future>

#include "models/allocations.h"
#include "models/transcripts.h"
#include "models/whisper/segments.h"
#include "models/whisper/session.h"
#include "models/whisper/transcription.h"
#include "models/whisper/window_model.h"
#include "support/devices.h"
#include "support/rows.h"
#include "support/speech.h"

namespace warploom::whisper {
namespace {

using testing::ElementsAreArray;

class WhisperFixture : public testing::TestWithParam<std::string> {
 protected:
  static void hear(Session& session, std::int64_t row, std::int32_t window) {
    const Array all = test::whisper_expected("input_features");
    const std::int64_t bins = all.shape()[1];
    session.set_features(test::cut<float>(all.reshaped({1, 3 * bins, all.shape()[2]}),
                                          {static_cast<std::int32_t>(row * bins)}, bins));
    session.encode(1);
    session.fill_cross_caches(std::array{Sound{.window = window}});
  }

  const Checkpoint checkpoint{test::whisper_fixture()};
  const Frontend frontend{checkpoint};
  const Device device{GetParam()};
  Session session{{frontend.config, checkpoint.weights()},
                  frontend.vocabulary,
                  frontend.alignment.heads,
                  device,
                  Precision::f32,
                  6};
};
INSTANTIATE_TEST_SUITE_P(On, WhisperFixture, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(WhisperFixture, SearchesThatJoinOneBatchChooseTheTokensOfTransformers) {
  if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver compiles too slowly";
  const Config recorded = Config::read(test::whisper_fixture() / "expected/results.json");
  const int beams = static_cast<int>(recorded.integer("beams"));
  std::array<TranscribeOptions, 2> options;
  options.fill({.task = WhisperTask::transcribe,
                .temperatures = {0},
                .max_compression_ratio = 99,
                .voice = std::nullopt});
  const Window window;
  options[1].beam_size = beams;
  WindowModel model(session);
  generate::Scheduler scheduler(model);
  std::deque<WindowDecoder> decoders;
  for (int i = 0; i < 6; ++i) {
    hear(session, i / 2, i);
    decoders.emplace_back(frontend, options[i % 2], WindowRequest{window, "de"})
        .begin(session, {i});
    scheduler.add(decoders.back());
    for (int steps = 0; steps < 3; ++steps) scheduler.advance();
  }
  while (scheduler.advance()) {
  }
  for (int i = 0; i < 6; ++i) {
    const std::string key = fmt::format("{}_{}", i % 2 == 0 ? "greedy" : "beam", i / 2);
    EXPECT_THAT(decoders[i].reading().tokens, ElementsAreArray(recorded.integers(key))) << key;
    scheduler.remove(decoders[i]);
  }
  EXPECT_EQ(scheduler.cache().pool(0).used_count(), 0);
}

TEST_P(WhisperFixture, PaddedPromptsGiveTheDecodersLogits) {
  const Array all_ids = test::whisper_expected("input_ids").to(DType::i32);
  const Array all_logits = test::whisper_expected("logits");
  const std::span<const TokenId> ids = all_ids.values<TokenId>();
  const Vocabulary& v = frontend.vocabulary;
  const auto logits = [&](int position) {
    return all_logits.values<float>().subspan(std::int64_t{position} * v.size, v.size);
  };
  const auto log_total = [&](int position) {
    double sum = 0;
    for (const double logit : logits(position)) sum += std::exp(logit);
    return std::log(sum);
  };
  hear(session, 0, 2);
  const Rules rules(v, false);
  generate::Cache cache(session.runner().layout(), session.runner());
  for (const int length : {5, 2}) {
    EXPECT_NEAR(session.score(2, ids.first(length + 1)).back(),
                logits(length - 1)[ids[length]] - log_total(length - 1), 1e-4);
    generate::Sequence sequence{.tokens = {ids.begin(), ids.begin() + length + 1}, .source = 2};
    ASSERT_TRUE(cache.start(sequence, 0));
    const generate::Step step{.rows = {{.sequence = &sequence, .count = length + 1, .choices = 1}},
                              .tokens = length + 1,
                              .choices = 1};
    session.runner().run(step);
    session.ask(std::array{Question{.row = step.rows.data(), .rules = &rules, .beams = 2}});
    session.runner().wait();
    const Choices choices = session.answers().front();
    EXPECT_NEAR(choices.log_total_of_all, log_total(length), 1e-4);
    EXPECT_NEAR(choices.no_speech_logit, logits(length)[v.no_speech.value_or(0)], 1e-4);
    for (int i = 0; i < 3; ++i)
      EXPECT_NEAR(choices.logits[i], logits(length)[choices.tokens[i]], 1e-4);
  }
}

TEST_P(WhisperFixture, LanguagesHaveTheOddsThatTheDecoderGivesThem) {
  const Vocabulary& v = frontend.vocabulary;
  hear(session, 0, 1);
  const auto logprob = [&](int language) {
    return session.score(1, std::array{v.start, v.languages[language].token}).back();
  };
  const double odds = logprob(1) - logprob(2);
  const std::array<Span, 2> phrases{{{0, 3200}, {0, window_size(frontend.config)}}};
  const std::span<const float> chances = session.identify(1, phrases);
  const auto odds_in = [&](std::size_t row) {
    return std::log(chances[row * v.languages.size() + 1] / chances[row * v.languages.size() + 2]);
  };
  EXPECT_NEAR(odds_in(0), odds, 1e-4);
  EXPECT_GT(std::abs(odds_in(1) - odds), 1e-3) << "a phrase hears less";
  EXPECT_NEAR(odds_in(2), odds, 1e-4);
}

TEST_P(WhisperFixture, AttentionForWordsIsThatOfTransformers) {
  const Array ids = test::whisper_expected("input_ids").to(DType::i32);
  const Array expected = test::whisper_expected("alignment");
  const std::int64_t tokens = expected.shape()[0], frames = expected.shape()[1];
  hear(session, 0, 1);
  const Array attention = session.align(1, ids.values<TokenId>().first(tokens), frames);
  // transformers mirrors the last frames for its filter, where Warploom has zeros.
  const auto inner = [&](const Array& x) {
    std::vector<float> values;
    for (std::int64_t row = 0; row < tokens; ++row) {
      const auto part = x.values<float>().subspan(row * x.shape()[1], frames - 3);
      values.insert(values.end(), part.begin(), part.end());
    }
    return Array({std::ssize(values)}, values);
  };
  EXPECT_LT(test::relative_error(inner(attention), inner(expected)), 1e-4);
}

TEST_P(WhisperFixture, DecodingAllocatesNothingPerToken) {
  if (GetParam() != "cpu") GTEST_SKIP() << "a run that is queued on a GPU allocates its event";
  Vocabulary endless = frontend.vocabulary;
  endless.suppressed.push_back(endless.end);
  Session talkative({frontend.config, checkpoint.weights()}, endless, {}, device, Precision::f32,
                    1);
  WindowModel model(talkative);
  generate::Scheduler scheduler(model);
  hear(talkative, 0, 0);
  for (TranscribeOptions options :
       {TranscribeOptions{}, {.beam_size = 3}, {.temperatures = {0.7}}}) {
    options.timestamps = false;
    options.task = WhisperTask::transcribe;
    const Window window;
    const std::size_t at_start = test::allocation_count();
    WindowDecoder decoder(frontend, options, {window, "de"});
    decoder.begin(talkative, {});
    scheduler.add(decoder);
    for (int i = 0; i < 12; ++i) scheduler.advance();
    const std::size_t after_first_steps = test::allocation_count();
    for (int i = 0; i < 30; ++i) ASSERT_TRUE(scheduler.advance());
    EXPECT_EQ(test::allocation_count(), after_first_steps);
    EXPECT_GT(after_first_steps, at_start) << "the counter sees the library's allocations";
    scheduler.remove(decoder);
  }
}

TEST_P(WhisperFixture, ThreadsThatShareAModelGetTheTranscriptsThatTheyWouldAlone) {
  if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver compiles too slowly";
  const Whisper model(checkpoint, device, {Precision::f32, 4});
  const auto work = [&](int i) {
    return transcribe(
        model, noise(70001),
        {.beam_size = 1 + i % 3, .seed = 5U + i / 6, .voice = std::nullopt, .batched = i % 2 == 0});
  };
  std::array<std::future<Transcript>, 7> together;
  for (int i = 0; i < 7; ++i) together[i] = std::async(std::launch::async, work, i);
  for (const auto& future : together) future.wait();
  std::vector<std::string> texts;
  for (int i = 0; i < 7; ++i) {
    const Transcript transcript = together[i].get();
    EXPECT_EQ(transcript.duration, 70001 / 16000.0);
    EXPECT_GT(transcript.segments.size(), 3);
    EXPECT_THAT(model.languages(), testing::Contains(transcript.language));
    expect_ordered_times(transcript);
    EXPECT_EQ(work(i).text, transcript.text) << i;
    texts.push_back(transcript.text);
  }
  EXPECT_NE(texts[0], texts[6]) << "sampling follows the seed";
}

TEST_P(WhisperFixture, ByDefaultAnUnsureWindowGetsBeamsUnlessNothingMayFallBack) {
  if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver compiles too slowly";
  const Whisper model(checkpoint, device, {Precision::f32});
  int changed = 0;
  for (const std::int64_t length : {4000, 8000, 12000, 15000}) {
    for (const bool timestamps : {false, true}) {
      const auto text = [&](int beams, std::vector<double> temperatures) {
        return transcribe(model, noise(length),
                          {.beam_size = beams,
                           .timestamps = timestamps,
                           .temperatures = std::move(temperatures),
                           .max_compression_ratio = 99,
                           .min_logprob = -99,
                           .voice = std::nullopt})
            .text;
      };
      const std::string greedy = text(1, {0, 1});
      EXPECT_EQ(text(0, {0}), greedy);
      const std::string usual = text(0, {0, 1});
      if (timestamps || usual == greedy) continue;
      EXPECT_EQ(usual, text(5, {0})) << length;
      ++changed;
    }
  }
  EXPECT_GT(changed, 0);
}

TEST_P(WhisperFixture, DamagedWeightsAreAnErrorAndNotText) {
  std::map<std::string, Array> arrays;
  for (const std::string& name : checkpoint.weights().names()) {
    arrays[name] = checkpoint.weights().array(name).to(DType::f32);
  }
  arrays.at("model.decoder.layer_norm.bias").mutable_values<float>()[0] = std::nanf("");
  Session damaged({frontend.config, Weights(arrays)}, frontend.vocabulary, {}, device,
                  Precision::f32, 1);
  WindowModel model(damaged);
  generate::Engine engine(model);
  AudioReader audio(noise(8000), 16000, 16000);
  EXPECT_THAT(
      test::error_of([&] { transcribe(frontend, engine, audio, {.voice = std::nullopt}, false); }),
      testing::HasSubstr("not finite"));
}

}  // namespace
}  // namespace warploom::whisper
