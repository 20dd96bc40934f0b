// Decoding on a device: the small fixture against transformers, and a real model on real speech.

#include <fmt/core.h>

#include <future>

#include "base/files.h"
#include "models/allocations.h"
#include "models/whisper/search.h"
#include "models/whisper/session.h"
#include "models/whisper/transcription.h"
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
    clock = segment.end;
  }
  EXPECT_LE(clock, transcript.duration);
}

class WhisperFixture : public testing::TestWithParam<std::string> {
 protected:
  Array features(std::int64_t row) const {
    const Array all = test::whisper_expected("input_features");
    const auto values = all.values<float>().subspan(row * all.size() / 3, all.size() / 3);
    return {{1, all.shape()[1], all.shape()[2]}, std::vector<float>(values.begin(), values.end())};
  }

  const Checkpoint checkpoint{test::whisper_fixture()};
  const Frontend frontend{checkpoint};
  const Device device{GetParam()};
  Engine engine{{frontend.config, checkpoint.weights()}, device, Precision::f32};
};
INSTANTIATE_TEST_SUITE_P(On, WhisperFixture, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(WhisperFixture, SearchesChooseTheTokensOfTransformers) {
  const Config recorded = Config::read(test::whisper_fixture() / "expected/results.json");
  const std::vector<std::int64_t> ids = recorded.integers("prompt");
  const std::vector<TokenId> prompt(ids.begin(), ids.end());
  const int beams = static_cast<int>(recorded.integer("beams"));
  Session session(engine, 1, beams);
  std::mt19937_64 random;
  for (int row = 0; row < 3; ++row) {
    session.hear(features(row));
    for (const int width : {1, beams}) {
      const auto search =
          make_search(frontend.vocabulary, {.max_tokens = 25, .beams = width}, random);
      search->advance(session.prefill(prompt, 0).next);
      while (!search->done()) search->advance(session.step(search->tokens(), search->parents()));
      const std::string key = fmt::format("{}_{}", width == 1 ? "greedy" : "beam", row);
      EXPECT_THAT(search->best().tokens, ElementsAreArray(recorded.integers(key))) << key;
    }
  }
}

TEST_P(WhisperFixture, PaddedPromptsGiveTheDecodersLogits) {
  const Array all_ids = test::whisper_expected("input_ids").to(DType::i32);
  const Array all_logits = test::whisper_expected("logits");
  const std::span<const TokenId> ids = all_ids.values<TokenId>();
  const std::int64_t size = frontend.config.vocabulary;
  const auto error_at = [&](std::int64_t position, std::span<const float> actual) {
    const auto array = [&](std::span<const float> x) {
      return Array({size}, std::vector(x.begin(), x.end()));
    };
    return test::relative_error(array(actual),
                                array(all_logits.values<float>().subspan(position * size, size)));
  };
  Session session(engine, 1, 1);
  session.hear(features(0));
  for (const int length : {5, 2}) {
    const Listener::Opening opening = session.prefill(ids.first(length), 1);
    EXPECT_LT(error_at(1, opening.at_start), 1e-4);
    EXPECT_LT(error_at(length - 1, opening.next), 1e-4);
    EXPECT_LT(error_at(length, session.step(ids.subspan(length, 1), {})), 1e-4);
  }
}

TEST_P(WhisperFixture, DecodingAllocatesNothingPerToken) {
  Vocabulary endless = frontend.vocabulary;
  endless.suppressed.push_back(endless.end);
  Session session(engine, 1, 3);
  session.hear(features(0));
  std::mt19937_64 random;
  for (SearchOptions options : {SearchOptions{}, {.beams = 3}, {.temperature = 0.7}}) {
    options.max_tokens = 27;
    const std::size_t at_start = test::allocation_count();
    const auto search = make_search(endless, options, random);
    const auto next_token = [&] {
      search->advance(session.step(search->tokens(), search->parents()));
    };
    search->advance(session.prefill({&endless.start, 1}, 0).next);
    next_token();
    const std::size_t after_first_step = test::allocation_count();
    while (!search->done()) next_token();
    EXPECT_EQ(test::allocation_count(), after_first_step);
    EXPECT_GT(after_first_step, at_start) << "the counter sees the library's allocations";
    EXPECT_EQ(search->best().tokens.size(), 27);
  }
}

TEST_P(WhisperFixture, ThreadsThatShareAModelGetTheSameOrderedTranscript) {
  const Whisper model(checkpoint, device, Precision::f32);
  const auto work = [&] { return transcribe(model, noise(70001), {.beam_size = 2, .seed = 5}); };
  auto other = std::async(std::launch::async, work);
  const Transcript transcript = work();
  EXPECT_EQ(transcript.duration, 70001 / 16000.0);
  EXPECT_GT(transcript.segments.size(), 3);
  EXPECT_THAT(model.languages(), testing::Contains(transcript.language));
  expect_ordered_times(transcript);
  EXPECT_EQ(other.get().text, transcript.text);
  EXPECT_EQ(work().text, transcript.text);
}

TEST_P(WhisperFixture, DamagedWeightsAreAnErrorAndNotText) {
  std::map<std::string, Array> arrays;
  for (const std::string& name : checkpoint.weights().names()) {
    arrays[name] = checkpoint.weights().array(name).to(DType::f32);
  }
  arrays.at("model.decoder.layer_norm.bias").mutable_values<float>()[0] = std::nanf("");
  Engine damaged({frontend.config, Weights(arrays)}, device, Precision::f32);
  Session session(damaged, 1, 1);
  AudioReader audio(noise(8000), 16000, 16000);
  EXPECT_THAT(test::error_of([&] { transcribe(frontend, session, audio, {}); }),
              testing::HasSubstr("not finite"));
}

class RealWhisper : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const auto reason = test::real_whisper_unavailable()) GTEST_SKIP() << *reason;
  }

  static Whisper load(Precision precision = Precision::automatic) {
    return {Checkpoint(test::real_whisper), Device(GetParam()), precision};
  }
};
INSTANTIATE_TEST_SUITE_P(On, RealWhisper, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(RealWhisper, TranscribesTheSample) {
  AudioReader audio(test::source_path("samples/hello.flac"), Whisper::sample_rate);
  const Transcript transcript = load(Precision::f32).transcribe(audio);
  EXPECT_EQ(words_of(transcript.text),
            words_of(read_text_file(test::source_path("samples/hello.txt"))));
  EXPECT_EQ(transcript.language, "en");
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

TEST_P(RealWhisper, KeepsTheClockAndRealRepeatsOverSeveralWindows) {
  const auto path = test::speech_file("jfk.wav");
  if (!path) GTEST_SKIP() << "WARPLOOM_TEST_AUDIO is not set";
  const std::vector<float> speech = AudioReader(*path, Whisper::sample_rate).read_all();
  std::vector<float> samples(std::size_t{30} * Whisper::sample_rate);
  for (int i = 0; i < 6; ++i) samples.insert(samples.end(), speech.begin(), speech.end());
  const Transcript transcript = transcribe(load(), samples);
  EXPECT_EQ(words_of(transcript.text), fmt::format("{0} {0} {0} {0} {0} {0}", test::jfk_words));
  EXPECT_EQ(transcript.duration, 96);
  EXPECT_GE(transcript.segments.at(0).start, 30);
  EXPECT_GT(transcript.segments.back().end, 94);
  expect_ordered_times(transcript);
}

}  // namespace
}  // namespace warploom::whisper
