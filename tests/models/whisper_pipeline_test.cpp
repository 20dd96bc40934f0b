// Decoding on a device: the small fixture against transformers, and a real model on real speech.

#include <fmt/core.h>

#include <cmath>
#include <future>
#include <numeric>

#include "base/files.h"
#include "models/allocations.h"
#include "models/whisper/segments.h"
#include "models/whisper/session.h"
#include "models/whisper/transcription.h"
#include "support/devices.h"
#include "support/rows.h"
#include "support/speech.h"

namespace warploom::whisper {
namespace {

using test::words_of;
using testing::ElementsAreArray;

std::vector<float> noise(std::int64_t samples) {
  const Array array = test::random_floats({samples}, 1, 0.1F);
  return {array.values<float>().begin(), array.values<float>().end()};
}

Transcript transcribe(const Whisper& model, std::vector<float> samples,
                      const TranscribeOptions& options = {}) {
  AudioReader audio(std::move(samples), Whisper::sample_rate, Whisper::sample_rate);
  return model.transcribe(audio, options);
}

void expect_ordered_times(const Transcript& transcript) {
  double clock = 0;
  for (const Segment& segment : transcript.segments) {
    EXPECT_LE(clock, segment.start);
    EXPECT_LT(segment.start, segment.end);
    clock = segment.start;
    std::string text;
    for (const Word& word : segment.words) {
      EXPECT_LE(clock, word.start);
      EXPECT_LE(word.start, word.end);
      clock = word.end;
      text += word.word;
    }
    EXPECT_LE(clock, segment.end);
    EXPECT_EQ(text, segment.words.empty() ? "" : segment.text);
    clock = segment.end;
  }
  EXPECT_LE(clock, transcript.duration);
}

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

  /// One step for every decoder that is not done. Returns whether there was any.
  bool step(Session& session, std::span<WindowDecoder> decoders, int beams) {
    rows.clear();
    std::array<std::size_t, 8> ends{};
    for (std::size_t i = 0; i < decoders.size(); ++i) {
      if (!decoders[i].done()) decoders[i].add_rows(rows);
      ends.at(i + 1) = rows.size();
    }
    if (rows.empty()) return false;
    const std::span<const Choices> choices = session.step(rows, beams);
    for (std::size_t i = 0; i < decoders.size(); ++i) {
      if (!decoders[i].done())
        decoders[i].advance(session, choices.subspan(ends[i], ends[i + 1] - ends[i]));
    }
    return true;
  }

  static Seat seat(std::int32_t window, int beams) {
    Seat result{window, std::vector<std::int32_t>(beams)};
    std::iota(result.slots.begin(), result.slots.end(), window * beams);
    return result;
  }

  std::vector<Row> rows;
  const Checkpoint checkpoint{test::whisper_fixture()};
  const Frontend frontend{checkpoint};
  const Device device{GetParam()};
  Engine engine{{frontend.config, checkpoint.weights()},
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
  Session session(engine, engine.capacity(beams));
  std::vector<WindowDecoder> decoders;
  for (int i = 0; i < 6; ++i) {
    hear(session, i / 2, i);
    decoders.emplace_back(frontend, options[i % 2], WindowRequest{window, "de"})
        .begin(session, seat(i, beams));
    step(session, decoders, i == 0 ? 1 : beams);
  }
  while (step(session, decoders, beams)) {
  }
  for (int i = 0; i < 6; ++i) {
    const std::string key = fmt::format("{}_{}", i % 2 == 0 ? "greedy" : "beam", i / 2);
    EXPECT_THAT(decoders[i].reading().tokens, ElementsAreArray(recorded.integers(key))) << key;
  }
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
  Session session(engine, engine.capacity(2));
  hear(session, 0, 2);
  const Rules rules(v, false);
  for (const int length : {5, 2}) {
    const float no_speech = session.prefill(2, 3, ids.first(length), 1);
    EXPECT_NEAR(session.score(2, ids.first(length + 1)).back(),
                logits(length - 1)[ids[length]] - log_total(length - 1), 1e-4);
    EXPECT_NEAR(std::log(no_speech), logits(1)[v.no_speech.value_or(0)] - log_total(1), 1e-4);
    const Row row{.token = ids[length],
                  .length = length,
                  .window = 2,
                  .slot = 1,
                  .shared = length,
                  .shared_slot = 3,
                  .rules = &rules};
    const Choices choices = session.step({&row, 1}, 2).front();
    EXPECT_NEAR(choices.log_total_of_all, log_total(length), 1e-4);
    for (int i = 0; i < 3; ++i)
      EXPECT_NEAR(choices.logits[i], logits(length)[choices.tokens[i]], 1e-4);
  }
}

TEST_P(WhisperFixture, LanguagesHaveTheOddsThatTheDecoderGivesThem) {
  const Vocabulary& v = frontend.vocabulary;
  Session session(engine, engine.capacity(1));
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
  Session session(engine, engine.capacity(1));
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
  if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver compiles too slowly";
  Vocabulary endless = frontend.vocabulary;
  endless.suppressed.push_back(endless.end);
  Engine talkative(engine.network(), endless, {}, device, Precision::f32, 1);
  Session session(talkative, talkative.capacity(3));
  hear(session, 0, 0);
  rows.reserve(3);
  for (TranscribeOptions options :
       {TranscribeOptions{}, {.beam_size = 3}, {.temperatures = {0.7}}}) {
    options.timestamps = false;
    options.task = WhisperTask::transcribe;
    const Window window;
    const std::size_t at_start = test::allocation_count();
    WindowDecoder decoder(frontend, options, {window, "de"});
    decoder.begin(session, seat(0, 3));
    step(session, {&decoder, 1}, decoder.beams());
    const std::size_t after_first_step = test::allocation_count();
    for (int i = 0; i < 20; ++i) ASSERT_TRUE(step(session, {&decoder, 1}, decoder.beams()));
    EXPECT_EQ(test::allocation_count(), after_first_step);
    EXPECT_GT(after_first_step, at_start) << "the counter sees the library's allocations";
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
      changed += text(0, {0, 1}) != greedy;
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
  Engine damaged({frontend.config, Weights(arrays)}, frontend.vocabulary, {}, device,
                 Precision::f32, 1);
  Scheduler scheduler(damaged);
  AudioReader audio(noise(8000), 16000, 16000);
  EXPECT_THAT(test::error_of(
                  [&] { transcribe(frontend, scheduler, audio, {.voice = std::nullopt}, false); }),
              testing::HasSubstr("not finite"));
}

std::vector<float> join(std::initializer_list<std::vector<float>> parts) {
  std::vector<float> samples;
  for (const auto& part : parts) samples.insert(samples.end(), part.begin(), part.end());
  return samples;
}

std::vector<float> silence(double seconds) {
  return std::vector<float>(std::lround(seconds * Whisper::sample_rate));
}

std::vector<float> scaled(std::vector<float> samples, float gain) {
  for (float& sample : samples) sample *= gain;
  return samples;
}

class RealWhisper : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const auto reason = test::real_whisper_unavailable()) GTEST_SKIP() << *reason;
    if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver is too slow";
  }

  static Whisper load(Precision precision = Precision::automatic) {
    return {Checkpoint(test::real_whisper), Device(GetParam()), {precision}};
  }
};
INSTANTIATE_TEST_SUITE_P(On, RealWhisper, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

class RealSpeech : public RealWhisper {
 protected:
  void SetUp() override {
    const auto path = test::speech_file("jfk.wav");
    if (!path) GTEST_SKIP() << "WARPLOOM_TEST_AUDIO is not set";
    jfk = AudioReader(*path, Whisper::sample_rate).read_all();
    RealWhisper::SetUp();
  }

  std::vector<float> jfk;
};
INSTANTIATE_TEST_SUITE_P(On, RealSpeech, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(RealWhisper, TranscribesTheSample) {
  AudioReader audio(test::source_path("samples/hello.flac"), Whisper::sample_rate);
  const Transcript transcript = load(Precision::f32).transcribe(audio);
  EXPECT_EQ(words_of(transcript.text),
            words_of(read_text_file(test::source_path("samples/hello.txt"))));
  EXPECT_EQ(transcript.language, "en");
}

TEST_P(RealWhisper, NeedsNoGenerationConfig) {
  const Checkpoint published(test::real_whisper);
  const test::TemporaryFolder folder;
  for (const char* name : {"config.json", "model.safetensors", "tokenizer.json"}) {
    std::filesystem::create_symlink(published.file(name), folder / name);
  }
  std::string warnings;
  const Reporter reporter{[&](std::string_view text) { warnings += text; }};
  AudioReader audio(test::source_path("samples/hello.flac"), Whisper::sample_rate);
  const Transcript transcript =
      Whisper(Checkpoint(folder.path()), Device(GetParam()))
          .transcribe(audio, {.reporter = reporter, .word_timestamps = true});
  EXPECT_EQ(words_of(transcript.text),
            words_of(read_text_file(test::source_path("samples/hello.txt"))));
  EXPECT_EQ(transcript.language, "en");
  EXPECT_FALSE(transcript.segments.at(0).words.empty());
  expect_ordered_times(transcript);
  EXPECT_THAT(warnings, testing::HasSubstr("alignment heads"));
}

TEST_P(RealWhisper, TranscribesRealSpeechInEveryFormat) {
  if (!test::speech_file("")) GTEST_SKIP() << "WARPLOOM_TEST_AUDIO is not set";
  const Whisper model = load();
  for (const auto& [file, beams] : {std::pair("jfk.wav", 5), {"jfk.flac", 1}, {"jfk.mp3", 1}}) {
    AudioReader audio(*test::speech_file(file), Whisper::sample_rate);
    const Transcript transcript = model.transcribe(audio, {.beam_size = beams});
    EXPECT_EQ(words_of(transcript.text), test::jfk_words) << file;
    EXPECT_EQ(transcript.language, "en");
    expect_ordered_times(transcript);
  }
}

TEST_P(RealSpeech, KeepsTheClockAndRealRepeatsOverSeveralWindows) {
  const Whisper model = load();
  for (const bool batched : {false, true}) {
    const std::vector<float> once = batched ? join({jfk, silence(0.8)}) : jfk;
    const Transcript transcript = transcribe(
        model, join({silence(30), once, once, once, once, once, once}), {.batched = batched});
    EXPECT_EQ(words_of(transcript.text), fmt::format("{0} {0} {0} {0} {0} {0}", test::jfk_words));
    EXPECT_EQ(transcript.duration, batched ? 100.8 : 96);
    EXPECT_GE(transcript.segments.at(0).start, 29.8);
    EXPECT_GT(transcript.segments.back().end, transcript.duration - 2);
    expect_ordered_times(transcript);
  }
}

TEST_P(RealSpeech, NothingIsInventedAndQuietSpeechSurvives) {
  const Whisper model = load();
  const std::vector<float> hiss = noise(std::int64_t{40} * Whisper::sample_rate);
  for (const float gain : {0.0F, 0.01F, 1.0F}) {
    EXPECT_EQ(transcribe(model, scaled(hiss, gain)).text, "") << gain;
  }
  const Transcript transcript = transcribe(model, join({hiss, scaled(jfk, 0.03F), silence(60)}));
  EXPECT_EQ(words_of(transcript.text), test::jfk_words);
  EXPECT_LT(transcript.segments.back().end, 51.5);
}

TEST_P(RealSpeech, WordsAreTimedOnTheRecordingsClock) {
  const Transcript transcript =
      transcribe(load(), join({silence(30), jfk}), {.word_timestamps = true});
  expect_ordered_times(transcript);
  std::vector<Word> words;
  for (const Segment& segment : transcript.segments)
    words.insert(words.end(), segment.words.begin(), segment.words.end());
  ASSERT_EQ(words.size(), 22);
  EXPECT_GE(words.front().start, 30);
  // Where faster-whisper ends "fellow" and each "country", with the same model.
  EXPECT_NEAR(words[3].end, 31.68, 0.1);
  EXPECT_NEAR(words[9].end, 36.42, 0.1);
  EXPECT_NEAR(words[21].end, 40.52, 0.1);
  // "What" follows a pause of a second, and does not lie in it.
  EXPECT_NEAR(words[7].start, 35.4, 0.1);
  EXPECT_GT(words[21].probability, 0.5);
}

TEST_P(RealSpeech, ShortCutsGiveTheirWordsInsideTheirTime) {
  const Whisper model = load();
  const Transcript opening = transcribe(model, jfk, {.language = "en", .end = 2.4});
  EXPECT_EQ(words_of(opening.text), "and so my fellow americans");
  EXPECT_EQ(opening.duration, 2.4);
  expect_ordered_times(opening);
  const Transcript word = transcribe(model, jfk, {.language = "en", .start = 9.9, .end = 10.5});
  EXPECT_THAT(words_of(word.text), testing::HasSubstr("country"));
  expect_ordered_times(word);
}

TEST_P(RealSpeech, LiveAudioGivesGuessesAndThenFinalText) {
  std::string finals;
  std::vector<std::string> guesses;
  LiveTranscriber live(
      load(), {.language = "en", .on_segment = [&](const Segment& s) { finals += s.text; }},
      {.pause = 2,
       .on_partial = [&](const Segment& s) { guesses.push_back(s.text); },
       .partial_interval = 7.5});
  const std::vector<float> samples = join({jfk, silence(3.5)});
  for (std::size_t at = 0; at < samples.size(); at += 1600)
    live.push(std::span(samples).subspan(at, 1600));
  EXPECT_THAT(guesses, testing::ElementsAre(testing::HasSubstr("fellow Americans")));
  EXPECT_EQ(words_of(finals), test::jfk_words) << "before the stream ends";
  EXPECT_EQ(live.finish().duration, 14.5);
  EXPECT_THAT(test::error_of([&] { live.push(samples); }), testing::HasSubstr("finished"));
}

}  // namespace
}  // namespace warploom::whisper
