// The window loop and the engine, with a script in place of the model.

#include <fmt/core.h>

#include <atomic>
#include <cmath>
#include <deque>
#include <future>

#include "models/whisper/transcription.h"
#include "models/whisper/window_model.h"
#include "support/speech.h"
#include "warploom/error.h"

namespace warploom::whisper {
namespace {

using test::error_of;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using Tokens = std::vector<TokenId>;

/// Recites one line for each prompt.
class Script final : public Listener, generate::Runner {
 public:
  struct Line {
    Tokens tokens;
    TokenId at_start = 0;
    float surprise = 0;  ///< Minus the log-probability of each token.
  };

  explicit Script(const Vocabulary& vocabulary) : v_(vocabulary) {}

  std::deque<Line> lines;
  std::optional<Line> refrain;                          ///< For when the lines have run out.
  std::deque<std::pair<std::string, float>> languages;  ///< The likeliest, for each detection.
  float surprise_backwards = 5;
  std::vector<Tokens> prompts;
  std::vector<std::size_t> heard;  ///< The samples of each window.
  std::atomic<int> windows = 0;
  std::function<void(std::size_t rows)> on_step;

  Capacity capacity() const override { return {3}; }
  generate::Runner& runner() override { return *this; }
  void reset() override {}

  void hear(std::span<const Sound> sounds) override {
    for (const Sound& sound : sounds) heard.push_back(sound.samples.size());
    windows += static_cast<int>(sounds.size());
  }

  std::span<const float> identify(std::int32_t /*window*/, std::span<const Span> phrases) override {
    chances_.clear();
    for (std::size_t row = 0; row <= phrases.size(); ++row) {
      for (const Language& language : v_.languages) {
        const float chance = languages.front().second;
        chances_.push_back(language.code == languages.front().first ? chance : (1 - chance) / 2);
      }
    }
    languages.pop_front();
    return chances_;
  }

  std::vector<float> score(std::int32_t window, std::span<const TokenId> tokens) override {
    std::vector<float> logprobs(tokens.size(),
                                recitals_.contains(window) ? -0.5F : -surprise_backwards);
    return logprobs;
  }

  void ask(std::span<const Question> questions) override {
    static constexpr float logit = 0;
    choices_.assign(limits().choices, {});
    for (const Question& question : questions) {
      const generate::Sequence& sequence = *question.row->sequence;
      Recital& recital = recitals_[sequence.source];
      Choices& choices = choices_[question.row->first_choice];
      if (question.opens) {
        EXPECT_EQ(sequence.tokens.back(), v_.start);
        recital = next_recital();
        choices.no_speech_logit = recital.line.at_start == v_.no_speech ? 0 : -INFINITY;
        continue;
      }
      if (recital.said == 0) prompts.push_back(sequence.tokens);
      choices = {{&recital.line.tokens.at(recital.said++), 1}, {&logit, 1}, recital.line.surprise};
    }
  }

  std::span<const Choices> answers() override { return choices_; }

  /// From the token before the text on, each looks at the next five frames.
  Array align(std::int32_t /*window*/, std::span<const TokenId> tokens,
              std::int64_t frames) override {
    Array attention(DType::f32, {std::ssize(tokens), frames});
    const std::int64_t first = std::ranges::find(tokens, v_.no_timestamps) - tokens.begin();
    for (std::int64_t i = 0; i < attention.size(); ++i) {
      attention.mutable_values<float>()[i] = i % frames / 5 == i / frames - first ? 1 : -1;
    }
    return attention;
  }

 private:
  struct Recital {
    Line line;
    std::size_t said = 0;
  };

  Recital next_recital() {
    if (lines.empty() && refrain) lines.push_back(*refrain);
    Recital recital{lines.at(0)};
    lines.pop_front();
    recital.line.tokens.push_back(v_.end);
    return recital;
  }

  const generate::CacheLayout& layout() const override { return layout_; }
  generate::StepLimits limits() const override { return {128, 16, 16}; }
  std::int64_t best_part(std::int64_t tokens, bool /*is_last*/) const override { return tokens; }
  std::int64_t grow(int /*pool*/, std::int64_t pages, bool /*is_needed*/) override { return pages; }
  void run(const generate::Step& step) override {
    if (on_step) on_step(step.rows.size());
  }
  bool is_idle() const override { return true; }
  void wait() override {}

  const Vocabulary& v_;
  generate::CacheLayout layout_{.context = 64, .page_size = 1, .windows = {0}};
  std::map<std::int32_t, Recital> recitals_;  ///< By window.
  std::vector<float> chances_;
  std::vector<Choices> choices_;
};

/// The fixture's tokenizer. Its windows last one second, or 50 timestamps.
class WhisperWindows : public testing::Test {
 protected:
  TokenId id(std::string_view name) const { return frontend.tokenizer->id(name); }
  TokenId at(int timestamp) const { return v.first_timestamp() + timestamp; }

  static std::vector<float> level(double seconds, float value = 0.1F) {
    std::vector<float> samples(std::lround(seconds * 16000), value);
    return samples;
  }

  Transcript run(std::vector<float> samples, const TranscribeOptions& given) {
    AudioReader audio(std::move(samples), 16000, 16000);
    return transcribe(frontend, engine, audio, given, false);
  }

  Transcript run(double seconds, float value = 0.1F) {
    Transcript transcript = run(level(seconds, value), options);
    EXPECT_THAT(script.lines, IsEmpty());
    return transcript;
  }

  static std::string timeline(const Transcript& transcript) {
    std::string text;
    for (const Segment& s : transcript.segments)
      text += fmt::format("[{:g} {} {:g}]", s.start, s.text, s.end);
    return text;
  }

  /// A window holds at most 25 tokens.
  Tokens loop(std::size_t length = 25) const {
    Tokens tokens(length, id("Ġthe"));
    tokens.front() = at(0);
    return tokens;
  }

  Tokens prompt_after(const std::string& text, const Tokens& more = {}) const {
    Tokens tokens = frontend.tokenizer->encode(text);
    tokens.insert(tokens.begin(), id("<|startofprev|>"));
    tokens.insert(tokens.end(), more.begin(), more.end());
    tokens.insert(tokens.end(), task.begin(), task.end());
    return tokens;
  }

  const Frontend frontend{Checkpoint(test::whisper_fixture())};
  const Vocabulary& v = frontend.vocabulary;
  const TokenId a = id("a"), b = id("b"), c = id("c");
  Script script{v};
  WindowModel model{script};
  generate::Engine engine{model};
  TranscribeOptions options{.language = "de", .beam_size = 1, .voice = std::nullopt};
  const Tokens task = {v.start, id("<|de|>"), id("<|transcribe|>")};
};

TEST_F(WhisperWindows, AnUnfinishedSegmentIsHeardAgainWithTheTextBeforeIt) {
  script.lines = {{{at(5), a, at(20), at(20), b, at(30), at(35), c}}, {{at(5), c, at(25)}}};
  std::vector<double> progress;
  std::string streamed;
  options.on_segment = [&](const Segment& segment) { streamed += segment.text; };
  options.reporter.on_progress = [&](const Progress& update) { progress.push_back(update.done); };
  const Transcript transcript = run(1.5);
  EXPECT_EQ(timeline(transcript), "[0.1 a 0.4][0.4 b 0.6][0.7 c 1.1]");
  EXPECT_EQ(transcript.text, "abc");
  EXPECT_EQ(streamed, "abc");
  EXPECT_EQ(transcript.duration, 1.5);
  progress.erase(std::ranges::unique(progress).begin(), progress.end());
  EXPECT_THAT(progress, ElementsAre(0, 0.6, 1.5));
  Tokens second = {id("<|startofprev|>"), at(5), a, at(20), at(20), b, at(30)};
  second.insert(second.end(), task.begin(), task.end());
  EXPECT_THAT(script.prompts, ElementsAre(task, second));
}

TEST_F(WhisperWindows, PreviousTextIsLimitedToHalfThePositionsAndCanBeOff) {
  for (int i = 0; i < 8; ++i) script.lines.push_back({{at(0), a, b + i, at(50)}});
  run(8);
  EXPECT_EQ(script.prompts.back().size(), 14 + task.size());
  options.condition_on_previous_text = false;
  script.lines.assign(2, {{at(0), a, b, at(50)}});
  run(2);
  EXPECT_EQ(script.prompts.back(), task);
}

TEST_F(WhisperWindows, TimesStayInsideTheAudio) {
  script.lines = {{{at(0), a, at(40), at(40), b, at(50)}}};
  EXPECT_EQ(timeline(run(0.59)), "[0 a 0.59]");
  script.lines = {{{at(3), a, b}}};
  EXPECT_EQ(timeline(run(0.5)), "[0.06 ab 0.5]");
}

TEST_F(WhisperWindows, AudioOfAboutOneWindowEndsWhereItDoes) {
  script.refrain = {{at(0), a, at(50)}};
  for (const bool batched : {false, true}) {
    options.batched = batched;
    for (const double seconds : {0.99, 1.0, 1.01}) {
      const Transcript transcript = run(level(seconds), options);
      EXPECT_EQ(transcript.duration, seconds);
      EXPECT_THAT(transcript.segments.back().end, AllOf(testing::Gt(0.9), testing::Le(seconds)));
    }
  }
}

TEST_F(WhisperWindows, WithoutTimestampsEachWindowIsASegment) {
  options.timestamps = false;
  options.task = WhisperTask::translate;
  script.lines = {{{a}}, {{b}}};
  EXPECT_EQ(timeline(run(1.25)), "[0 a 1][1 b 1.25]");
  EXPECT_THAT(script.prompts[0],
              ElementsAre(v.start, id("<|de|>"), id("<|translate|>"), v.no_timestamps));
}

TEST_F(WhisperWindows, LoopsAndDoubtRaiseTheTemperature) {
  options.temperatures = {0, 0.2, 0.6, 1};
  script.lines = {{loop()},
                  {.tokens = {at(0), b, b, b}, .surprise = 5},
                  {{at(0), a, at(50)}},
                  {{at(0), c, at(50)}}};
  const Transcript transcript = run(2);
  EXPECT_EQ(timeline(transcript), "[0 a 1][1 c 2]");
  EXPECT_EQ(transcript.segments[0].temperature, 0.6);
  EXPECT_EQ(transcript.segments[1].temperature, 0);
  EXPECT_EQ(script.prompts.back(), task) << "text sampled at a high temperature is not context";
}

TEST_F(WhisperWindows, IfEveryAttemptFailsTheBestIsKept) {
  options.temperatures = {0.2, 0, 0.4};
  script.lines = {{loop()}, {.tokens = {at(0), b, b, b}, .surprise = 5}, {loop()}};
  EXPECT_EQ(run(1).text, "bbb");
}

TEST_F(WhisperWindows, RepeatsAreKeptIfASecondReadingWithoutContextAgrees) {
  script.lines = {{{at(0), a, at(50)}}, {loop(16)}, {loop(15)}};
  const Transcript transcript = run(2);
  EXPECT_EQ(transcript.segments.at(1).tokens, loop(16));
  EXPECT_NE(script.prompts[1], task);
  EXPECT_EQ(script.prompts[2], task);

  script.lines = {{loop(15)}, {loop(23)}, {loop()}, {loop()}, {{at(0), c}}};
  EXPECT_EQ(run(1).text, "c");
}

TEST_F(WhisperWindows, NoSpeechIsSkippedUnlessTheTextIsLikely) {
  script.lines = {{{at(0), b, b, b}, *v.no_speech, 5}, {{at(0), a, at(50)}, *v.no_speech}};
  const Transcript transcript = run(2);
  EXPECT_EQ(timeline(transcript), "[1 a 2]");
  EXPECT_NEAR(transcript.segments[0].no_speech_prob, 1, 1e-6);
}

TEST_F(WhisperWindows, AHalfHeartedWordDoesNotOutweighNoSpeechButASentenceDoes) {
  const Tokens word = {at(0), a, at(50)};
  const Tokens sentence = {at(0), a, b, c, a, c, b, b, a, c, c, at(50)};
  script.lines = {{word, *v.no_speech, 0.7F}, {sentence, *v.no_speech, 0.7F}, {word, 0, 0.7F}};
  EXPECT_EQ(timeline(run(3)), "[1 abcacbbacc 2][2 a 3]");
}

TEST_F(WhisperWindows, PunctuationAloneIsNotSpeech) {
  script.lines = {{{at(0), id("."), id("."), at(50)}}, {{at(0), a, id("."), at(50)}}};
  EXPECT_EQ(timeline(run(2)), "[1 a. 2]");
}

TEST_F(WhisperWindows, AGuessIsJudgedAsTheFinalTextIs) {
  const auto guess = [&](const Script::Line& line) {
    script.lines.assign(1, line);
    Transcription transcription(frontend, engine, options, {});
    transcription.push(level(0.5));
    return transcription.guess().value_or(Segment()).text;
  };
  EXPECT_EQ(guess({.tokens = {a}}), "a");
  EXPECT_EQ(guess({.tokens = {id("."), id(".")}}), "");
  EXPECT_EQ(guess({.tokens = {a}, .at_start = *v.no_speech, .surprise = 0.7F}), "");
  EXPECT_EQ(guess({.tokens = {a}, .surprise = 5}), "");
  options.min_logprob = -6;
  EXPECT_EQ(guess({.tokens = {a}, .surprise = 5}), "a");
}

TEST_F(WhisperWindows, TheLanguageFollowsClearSpeechOnly) {
  options.language = "auto";
  const auto line = [&](TokenId token) { return Script::Line{{at(0), token, at(50)}}; };
  script.lines = {{{at(0), b, b, b}, *v.no_speech, 5}, line(a), line(b), line(c), line(a)};
  script.languages = {{"en", 0.9}, {"fr", 0.9}, {"de", 0.7}, {"fr", 0.9}, {"de", 0.9999}};
  const Transcript transcript = run(5);
  std::string languages;
  for (const Segment& segment : transcript.segments) languages += segment.language + " ";
  EXPECT_EQ(languages, "fr fr fr de ");
  EXPECT_EQ(transcript.language, "fr");
  EXPECT_EQ(script.prompts.back(), task) << "French is no context for German";
}

TEST_F(WhisperWindows, DoubtfulTextThatIsAsLikelyBackwardsIsDropped) {
  options.voice = VoiceDetector();
  std::vector<float> syllables = level(0.9, 0);
  for (std::size_t i = 0; i < syllables.size(); ++i) {
    syllables[i] = i / 4000 % 2 == 1 ? std::sin(0.2F * static_cast<float>(i)) : 0;
  }
  script.refrain = {{at(0), a, b, at(45)}, *v.no_speech};
  EXPECT_EQ(run(syllables, options).text, "ab");
  script.surprise_backwards = 0.6;
  EXPECT_EQ(run(syllables, options).text, "");
  script.refrain->at_start = 0;
  EXPECT_EQ(run(syllables, options).text, "ab") << "nothing casts doubt on it";
}

TEST_F(WhisperWindows, EmptyTinyAndSilentAudioNeverReachTheModel) {
  EXPECT_EQ(run(0).duration, 0);
  EXPECT_EQ(run(0.05).duration, 0.05);
  const Transcript silence = run(2.5, 0);
  EXPECT_EQ(silence.duration, 2.5);
  EXPECT_EQ(silence.text, "");
  EXPECT_EQ(script.windows, 0);
}

TEST_F(WhisperWindows, BadOptionsAreNamed) {
  options.language = "Klingon";
  EXPECT_THAT(error_of([&] { run(0); }), AllOf(HasSubstr("Klingon"), HasSubstr("en de fr")));
  options = {.temperatures = {-1}};
  EXPECT_THAT(error_of([&] { run(0); }), HasSubstr("temperature"));
  options = {.start = 2, .end = 2};
  EXPECT_THAT(error_of([&] { run(0); }), HasSubstr("from 2 s to 2 s"));
  options = {.hotwords = std::string(40, 'x')};
  EXPECT_THAT(error_of([&] { run(0); }), HasSubstr("at most 13 fit"));
  options = {.initial_prompt = "\xC3"};
  EXPECT_THAT(error_of([&] { run(0); }), HasSubstr("UTF-8"));
  AudioReader fast({}, 44100, 44100);
  EXPECT_THAT(error_of([&] { transcribe(frontend, engine, fast, {}, false); }),
              HasSubstr("16000 Hz"));
}

TEST_F(WhisperWindows, ALoopThatNeverEndsIsCutToOneRound) {
  options.temperatures = {0, 0.2};
  script.lines = {{loop()}, {loop()}};
  EXPECT_EQ(run(1).text, "the");
}

TEST_F(WhisperWindows, AnEchoOfTheContextIsReadAgainWithoutIt) {
  const Script::Line line = {{at(0), a, b, at(50)}};
  script.lines = {line, line, {{at(0), c, at(50)}}};
  EXPECT_EQ(run(2).text, "abc");
  EXPECT_EQ(script.prompts.back(), task);
  script.lines = {line, line, line};
  EXPECT_EQ(run(2).text, "abab") << "a real repeat is heard without the context too";
}

TEST_F(WhisperWindows, ARepeatedSegmentGivesWayToAReadingWithoutContextThatSaysMore) {
  const Script::Line opening = {{at(0), c, at(50)}},
                     twice = {{at(0), a, at(20), at(20), a, at(50)}};
  script.lines = {opening, twice, {{at(0), b, c, id("x"), id("y"), at(20), at(20), a, at(50)}}};
  EXPECT_EQ(run(2).text, "cbcxya");
  EXPECT_EQ(script.prompts.back(), task);
  script.lines = {opening, twice, {{at(0), b, at(50)}}};
  EXPECT_EQ(run(2).text, "caa");
}

TEST_F(WhisperWindows, HotwordsStayAndTheInitialPromptStandsForMissingContext) {
  options.hotwords = "x";
  options.initial_prompt = " y ";
  for (const bool batched : {false, true}) {
    options.batched = batched;
    script.prompts.clear();
    script.lines = {{{at(0), a, at(50)}}, {{at(0), b, at(50)}}};
    EXPECT_EQ(run(2).text, "ab");
    EXPECT_THAT(script.prompts,
                ElementsAre(prompt_after(" x y"), prompt_after(" x y", {at(0), a, at(50)})));
  }
}

TEST_F(WhisperWindows, ARangeIsAllThatIsHeardAndKeepsTheClock) {
  options.start = 2.5;
  options.end = 3;
  script.lines = {{{at(5), a, at(50)}}};
  const Transcript transcript = run(9);
  EXPECT_EQ(timeline(transcript), "[2.6 a 3]");
  EXPECT_EQ(transcript.segments.at(0).seek, 250);
  EXPECT_THAT(script.heard, ElementsAre(8000));
  std::string warning;
  options.reporter.on_warning = [&](std::string_view text) { warning = text; };
  EXPECT_EQ(run(2).text, "");
  EXPECT_THAT(warning, HasSubstr("ends at 2 s"));
}

TEST_F(WhisperWindows, LanesEndInPausesAndTheirWindowsAfterSegments) {
  options.batched = true;
  std::vector<float> samples = level(2.5);
  std::fill_n(samples.begin() + 27200, 320, 0);
  // The first window's reading says that speech follows its last segment.
  script.refrain = {{at(0), c, at(50)}};
  script.lines = {{{at(0), a, at(20), at(20)}}};
  EXPECT_EQ(timeline(run(samples, options)), "[0 a 0.4][0.4 c 1.4][1.4 c 1.72][1.72 c 2.5]");
}

TEST_F(WhisperWindows, ResultsComeInOrderThoughLaterWindowsFinishFirst) {
  options.batched = true;
  options.condition_on_previous_text = false;
  options.max_compression_ratio = 99;
  script.lines = {{loop(24)}, {{at(0), b}}, {{at(0), c}}};
  std::size_t widest = 0;
  script.on_step = [&](std::size_t rows) {
    widest = std::max(widest, rows);
    if (script.windows < 3) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  };
  EXPECT_THAT(run(3).text, testing::EndsWith("the thebc"));
  EXPECT_GT(widest, 1);
}

TEST_F(WhisperWindows, BatchedLanesStartFromTheOpeningAndRunSideBySide) {
  options.batched = true;
  options.timestamps = false;
  options.max_compression_ratio = std::numeric_limits<double>::infinity();
  script.lines.assign(opening_windows, {{a}});
  script.refrain = {{b, b, b}};
  std::size_t widest = 0;
  script.on_step = [&](std::size_t rows) {
    widest = std::max(widest, rows);
    if (widest < 3) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  };
  const Transcript transcript = run(level(opening_windows + 3 * windows_per_lane), options);
  EXPECT_EQ(widest, 3);
  std::string earlier(opening_windows, 'a');
  EXPECT_EQ(transcript.text, earlier + std::string(std::size_t{9} * windows_per_lane, 'b'));
  EXPECT_TRUE(std::ranges::is_sorted(transcript.segments, {}, &Segment::start));
  std::vector<std::string> prompts(script.prompts.size());
  std::ranges::transform(script.prompts, prompts.begin(),
                         [&](const Tokens& prompt) { return frontend.text_of(prompt); });
  for (int window = 0; window < windows_per_lane; ++window, earlier += "bbb") {
    EXPECT_EQ(std::ranges::count(prompts, earlier), 3) << earlier;
  }
}

TEST_F(WhisperWindows, ABatchedRecordingIsReadOnlySoFarAheadOfTheModel) {
  options.max_compression_ratio = std::numeric_limits<double>::infinity();
  script.refrain = {{at(0), a, at(50)}};
  script.on_step = [](std::size_t) { std::this_thread::sleep_for(std::chrono::microseconds(200)); };
  Transcription transcription(frontend, engine, options, {.batched = true});
  int lead = 0;
  for (int second = 0; second < 200; ++second) {
    transcription.push(level(1));
    lead = std::max(lead, second - script.windows);
  }
  EXPECT_EQ(transcription.finish().segments.size(), 200);
  EXPECT_LT(lead, 16 * windows_per_lane) << "three lanes run, and eight wait";
}

TEST_F(WhisperWindows, AShortRequestOvertakesALongOneWhoseCancellingHarmsNobody) {
  script.refrain = {{at(0), a, b, c, at(50)}};
  script.on_step = [](std::size_t) { std::this_thread::sleep_for(std::chrono::milliseconds(2)); };
  std::atomic<bool> cancel = false;
  TranscribeOptions endless = options;
  endless.batched = true;
  endless.reporter.on_progress = [&](const Progress&) {
    if (cancel) throw Error(ErrorKind::io, "gone");
  };
  auto other =
      std::async(std::launch::async, [&] { return error_of([&] { run(level(900), endless); }); });
  while (script.windows < 5) std::this_thread::yield();
  EXPECT_EQ(run(level(1), options).text, "abc");
  cancel = true;
  EXPECT_EQ(run(level(1), options).text, "abc");
  EXPECT_EQ(other.get(), "gone");
  EXPECT_LT(script.windows, 900);
}

TEST_F(WhisperWindows, AFailureOfTheDeviceDoesNotOutlastItsRequests) {
  script.refrain = {{at(0), a, at(50)}};
  script.on_step = [](std::size_t) { throw Error(ErrorKind::device, "lost"); };
  EXPECT_EQ(error_of([&] { run(1); }), "lost");
  script.on_step = {};
  EXPECT_EQ(run(1).text, "a");
}

TEST_F(WhisperWindows, WordsFollowTheAttentionAndSetTheSegmentsEnds) {
  options.word_timestamps = true;
  options.start = 1;
  std::string warning;
  options.reporter.on_warning = [&](std::string_view text) { warning = text; };
  const TokenId the = id("Ġthe");
  script.lines = {{{at(0), a, b, the, id(","), at(30), at(30), the, at(50)}}};
  const Transcript transcript = run(2);
  EXPECT_EQ(timeline(transcript), "[1 ab the, 1.3][1.4  the 1.5]");
  const Word& word = transcript.segments.at(0).words.at(1);
  EXPECT_EQ(fmt::format("{:g}{} {:g} {:g}", word.start, word.word, word.end, word.probability),
            "1.2 the, 1.3 1");
  EXPECT_THAT(warning, HasSubstr("alignment heads"));
}

}  // namespace
}  // namespace warploom::whisper
