// A real model on real speech.

#include <fmt/core.h>

#include <cmath>

#include "base/files.h"
#include "models/transcripts.h"
#include "support/devices.h"
#include "support/speech.h"

namespace warploom::whisper {
namespace {

using test::words_of;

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

TEST_P(RealSpeech, SpeechBetweenLongSilencesSharesAWindowAndKeepsItsTimes) {
  const Whisper model = load();
  // The cut is in the pause after "for you", in the middle of a sentence.
  const auto cut = jfk.begin() + Whisper::sample_rate * 79 / 10;
  const std::vector<float> samples =
      join({silence(7), {jfk.begin(), cut}, silence(40), {cut, jfk.end()}, silence(9)});
  for (const TranscribeOptions& options :
       {TranscribeOptions{.word_timestamps = true}, {.timestamps = false, .batched = true}}) {
    const Transcript transcript = transcribe(model, samples, options);
    expect_ordered_times(transcript);
    std::string before, after;
    for (const Segment& segment : transcript.segments) {
      EXPECT_EQ(segment.seek, transcript.segments[0].seek);
      EXPECT_EQ(segment.words.empty(), !options.word_timestamps);
      if (segment.start > 7 && segment.end < 15.3) before += segment.text;
      if (segment.start > 54.5 && segment.end < 58.2) after += segment.text;
    }
    EXPECT_EQ(words_of(before + after), test::jfk_words);
    EXPECT_EQ(words_of(after), "ask what you can do for your country");
  }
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
