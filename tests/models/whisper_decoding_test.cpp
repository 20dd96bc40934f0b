// Rules, searches and the window loop, with scripted logits in place of the model.

#include <fmt/core.h>

#include <cmath>
#include <deque>
#include <limits>
#include <numeric>

#include "base/files.h"
#include "models/common/logit_math.h"
#include "models/whisper/rules.h"
#include "models/whisper/search.h"
#include "models/whisper/transcription.h"
#include "support/speech.h"

namespace warploom::whisper {
namespace {

using test::error_of;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using Tokens = std::vector<TokenId>;

constexpr float infinity = std::numeric_limits<float>::infinity();

/// The fixture's tokenizer. Its windows last one second, or 50 timestamps.
class Decoding : public testing::Test {
 protected:
  TokenId id(std::string_view name) const { return frontend.tokenizer.id(name); }
  TokenId at(int timestamp) const { return v.first_timestamp() + timestamp; }

  std::vector<float> logits_of(const std::map<TokenId, float>& probabilities) const {
    std::vector<float> logits(v.size, -100);
    for (const auto& [token, probability] : probabilities) logits[token] = std::log(probability);
    return logits;
  }

  const Frontend frontend{Checkpoint(test::whisper_fixture())};
  const Vocabulary& v = frontend.vocabulary;
  const TokenId a = id("a"), b = id("b"), c = id("c");
  std::mt19937_64 random{1};
};

TEST(LogitMath, AgreesWithScalarFormulasAtEveryLength) {
  for (const std::int64_t size : {1, 7, 33, 100, 51866}) {
    Array array = test::random_floats({size}, size, 8);
    const std::span<float> x = array.mutable_values<float>();
    const auto largest = std::ranges::max_element(x);
    double sum = 0;
    for (const double value : x) sum += std::exp(value);
    EXPECT_EQ(max_of(x), *largest);
    EXPECT_NEAR(log_sum_exp(x, *largest), std::log(sum), 1e-5);
    EXPECT_EQ(find_above(x, std::nextafter(*largest, -infinity)), largest - x.begin());
    EXPECT_EQ(find_above(x, *largest), size);
    EXPECT_TRUE(all_finite(x));
    for (const float bad : {infinity, -infinity, std::nanf("")}) {
      for (float* place : {&x.front(), &x.back()}) {
        *place = bad;
        EXPECT_FALSE(all_finite(x));
        *place = 0;
      }
    }
  }
}

class WhisperRules : public Decoding {
 protected:
  /// What may follow `history` when text is far likelier than timestamps.
  Tokens allowed_after(const Tokens& history, bool timestamps = true) const {
    Rules rules(v, timestamps);
    for (const TokenId token : history) rules.accept(token);
    std::vector<float> logits(v.size, 0);
    std::fill(logits.begin() + at(0), logits.end(), -10.0F);
    const Choices choices = rules.apply(logits);
    Tokens allowed;
    double total = 0;
    for (TokenId token = choices.first; token < choices.first + std::ssize(choices.logits);
         ++token) {
      if (choices.logit(token) > -infinity) allowed.push_back(token);
      total += std::exp(choices.logprob(token));
    }
    EXPECT_NEAR(total, 1, 1e-5);
    return allowed;
  }

  /// The ids in the inclusive ranges, less those that the fixture always suppresses.
  static Tokens ranges(std::initializer_list<std::pair<TokenId, TokenId>> list) {
    Tokens tokens;
    for (const auto& [first, last] : list) {
      for (TokenId token = first; token <= last; ++token) {
        if (token != 1 && token != 2 && token != 7) tokens.push_back(token);
      }
    }
    return tokens;
  }
};

TEST_F(WhisperRules, TimestampsOpenAndCloseSegmentsInOrder) {
  EXPECT_EQ(allowed_after({}), ranges({{at(0), at(10)}}));
  EXPECT_EQ(allowed_after({at(4)}), ranges({{0, v.end}}));
  EXPECT_EQ(allowed_after({at(4), a}), ranges({{0, v.end}, {at(5), at(50)}}));
  EXPECT_EQ(allowed_after({at(4), a, at(9)}), ranges({{v.end, v.end}, {at(9), at(50)}}));
  EXPECT_EQ(allowed_after({at(4), a, at(9), at(9)}), ranges({{0, v.end}}));
  EXPECT_EQ(allowed_after({at(4), a, at(50), at(50), b}), ranges({{0, v.end}}));
}

TEST_F(WhisperRules, UntimedTextCannotStartBlank) {
  const TokenId space = frontend.tokenizer.encode(" ").front();
  EXPECT_EQ(allowed_after({}, false), ranges({{0, space - 1}, {space + 1, v.end - 1}}));
  EXPECT_EQ(allowed_after({a}, false), ranges({{0, v.end}}));
}

TEST_F(WhisperRules, TimestampsWinTogether) {
  Rules rules(v, true);
  rules.accept(at(0));
  rules.accept(a);
  auto logits = logits_of({{b, 0.4F}, {at(7), 0.25F}, {at(8), 0.35F}});
  const Choices choices = rules.apply(logits);
  EXPECT_EQ(choices.first, at(1));
  EXPECT_NEAR(std::exp(choices.logprob(at(8))), 0.35 / 0.6, 1e-5);
}

TEST_F(WhisperRules, NonFiniteLogitsAreAnError) {
  auto logits = logits_of({{a, std::nanf("")}});
  EXPECT_THAT(error_of([&] { Rules(v, true).apply(logits); }), HasSubstr("not finite"));
}

class WhisperSearch : public Decoding {
 protected:
  using Tree = std::map<Tokens, std::map<TokenId, float>>;

  /// After a history that `tree` lacks, every text token is as likely as another.
  Hypothesis run(const Tree& tree, SearchOptions options) {
    options.timestamps = false;
    const auto search = make_search(v, options, random);
    std::vector<Tokens> rows(1);
    while (true) {
      std::vector<float> logits;
      for (const Tokens& row : rows) {
        const auto next = tree.contains(row) ? logits_of(tree.at(row)) : logits_of({});
        logits.insert(logits.end(), next.begin(), next.end());
      }
      search->advance(logits);
      if (search->done()) return search->best();
      const std::vector<Tokens> previous = std::exchange(rows, {});
      for (std::size_t i = 0; i < search->tokens().size(); ++i) {
        rows.push_back(previous.at(search->parents()[i]));
        rows.back().push_back(search->tokens()[i]);
      }
    }
  }
};

TEST_F(WhisperSearch, BeamsFindWhatGreedySearchMisses) {
  const Tree tree = {{{}, {{a, 0.6F}, {b, 0.4F}}},
                     {{a}, {{a, 0.35F}, {b, 0.33F}, {c, 0.32F}}},
                     {{b}, {{c, 1}}},
                     {{a, a}, {{v.end, 1}}},
                     {{b, c}, {{v.end, 1}}}};
  const Hypothesis greedy = run(tree, {.max_tokens = 9});
  EXPECT_THAT(greedy.tokens, ElementsAre(a, a));
  EXPECT_NEAR(greedy.logprob, std::log(0.6 * 0.35), 1e-5);
  const Hypothesis beam = run(tree, {.max_tokens = 9, .beams = 2});
  EXPECT_THAT(beam.tokens, ElementsAre(b, c));
  EXPECT_NEAR(beam.logprob, std::log(0.4), 1e-5);
}

TEST_F(WhisperSearch, BeamsAreRankedByTheirMean) {
  const Tree tree = {{{}, {{a, 1}}},
                     {{a}, {{v.end, 0.55F}, {b, 0.45F}}},
                     {{a, b}, {{c, 1}}},
                     {{a, b, c}, {{v.end, 1}}}};
  EXPECT_THAT(run(tree, {.max_tokens = 9}).tokens, ElementsAre(a));
  EXPECT_THAT(run(tree, {.max_tokens = 9, .beams = 3}).tokens, ElementsAre(a, b, c));
}

TEST_F(WhisperSearch, StopsAtTheTokenLimit) {
  const Tree tree = {{{}, {{a, 1}}}, {{a}, {{b, 1}}}, {{a, b}, {{c, 1}}}};
  for (const int beams : {1, 4}) {
    EXPECT_THAT(run(tree, {.max_tokens = 1, .beams = beams}).tokens, ElementsAre(a));
    EXPECT_THAT(run(tree, {.max_tokens = 2, .beams = beams}).tokens, ElementsAre(a, b));
  }
}

TEST_F(WhisperSearch, SamplesFollowTheTemperedDistribution) {
  const TokenId late = v.end - 1;
  const Tree tree = {{{}, {{a, 0.2F}, {late, 0.3F}, {7, 0.5F}}}};
  std::map<TokenId, int> counts;
  for (int i = 0; i < 2000; ++i)
    ++counts[run(tree, {.max_tokens = 1, .temperature = 0.5}).tokens.at(0)];
  EXPECT_EQ(counts[a] + counts[late], 2000);
  EXPECT_NEAR(counts[a] / 2000.0, 0.04 / 0.13, 0.03);
}

/// Recites one line for each prefill.
class Script final : public Listener {
 public:
  struct Line {
    Tokens tokens;
    TokenId at_start = 0;
    bool doubtful = false;  ///< Gives other text tokens nearly the same probability.
  };

  explicit Script(const Vocabulary& vocabulary) : v_(vocabulary) {}

  void hear(const Array& /*features*/) override { ++windows; }

  Opening prefill(std::span<const TokenId> prompt, std::size_t start) override {
    EXPECT_EQ(prompt[start], v_.start);
    prompts.emplace_back(prompt.begin(), prompt.end());
    line_ = lines.at(0);
    lines.pop_front();
    line_.tokens.push_back(v_.end);
    position_ = 0;
    at_start_.assign(v_.size, -100);
    at_start_[line_.at_start] = 0;
    return {at_start_, step({}, {})};
  }

  std::span<float> step(std::span<const TokenId> /*tokens*/,
                        std::span<const std::int32_t> /*parents*/) override {
    const TokenId next = line_.tokens.at(position_++);
    logits_.assign(v_.size, -100);
    if (line_.doubtful && next < v_.end) std::fill_n(logits_.begin(), v_.end, -0.01F);
    logits_[next] = 0;
    return logits_;
  }

  std::deque<Line> lines;
  std::vector<Tokens> prompts;
  int windows = 0;

 private:
  const Vocabulary& v_;
  Line line_;
  std::size_t position_ = 0;
  std::vector<float> at_start_, logits_;
};

class WhisperWindows : public Decoding {
 protected:
  Transcript run(double seconds, float level = 0.1F) {
    AudioReader audio(std::vector<float>(std::lround(seconds * 16000), level), 16000, 16000);
    Transcript transcript = transcribe(frontend, script, audio, options);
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

  Script script{v};
  TranscribeOptions options{.language = "de"};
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
  EXPECT_THAT(progress, ElementsAre(0, 0.6, 1.5));
  Tokens second = {id("<|startofprev|>"), at(5), a, at(20), at(20), b, at(30)};
  second.insert(second.end(), task.begin(), task.end());
  EXPECT_THAT(script.prompts, ElementsAre(task, second));
}

TEST_F(WhisperWindows, PreviousTextIsLimitedToHalfThePositionsAndCanBeOff) {
  script.lines.assign(8, {{at(0), a, b, at(50)}});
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
                  {.tokens = {at(0), b, b, b}, .doubtful = true},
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
  script.lines = {{loop()}, {.tokens = {at(0), b, b, b}, .doubtful = true}, {loop()}};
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

TEST_F(WhisperWindows, SamplingFollowsTheSeed) {
  options.temperatures = {1};
  const auto sample = [&](std::uint64_t seed) {
    options.seed = seed;
    script.lines = {{.tokens = {at(0), a, a, a, a}, .doubtful = true}};
    return run(1).segments.at(0).tokens;
  };
  EXPECT_EQ(sample(1), sample(1));
  EXPECT_NE(sample(1), sample(2));
}

TEST_F(WhisperWindows, NoSpeechIsSkippedUnlessTheTextIsLikely) {
  script.lines = {{{at(0), b, b, b}, *v.no_speech, true}, {{at(0), a, at(50)}, *v.no_speech}};
  const Transcript transcript = run(2);
  EXPECT_EQ(timeline(transcript), "[1 a 2]");
  EXPECT_NEAR(transcript.segments[0].no_speech_prob, 1, 1e-6);
}

TEST_F(WhisperWindows, TheLanguageComesFromTheFirstWindowWithSpeech) {
  options.language.clear();
  const Script::Line speech = {{at(0), a, at(50)}};
  script.lines = {{{}, id("<|en|>")},
                  {{at(0), b, b, b}, *v.no_speech, true},
                  {{}, id("<|fr|>")},
                  speech,
                  speech};
  EXPECT_EQ(run(3).language, "fr");
  EXPECT_THAT(script.prompts.back(), testing::Contains(id("<|fr|>")));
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
  AudioReader fast({}, 44100, 44100);
  EXPECT_THAT(error_of([&] { transcribe(frontend, script, fast, {}); }), HasSubstr("16000 Hz"));
}

/// With the published ids of the special tokens, though with no text tokens but the space.
Vocabulary published_vocabulary(TokenId end, bool cantonese, std::string_view generation) {
  std::vector<std::string> names = {"endoftext", "startoftranscript", "en", "de", "haw"};
  if (cantonese) names.emplace_back("yue");
  names.insert(names.end(), {"translate", "transcribe", "startoflm", "startofprev",
                             cantonese ? "nospeech" : "nocaptions", "notimestamps"});
  std::string added;
  for (std::size_t i = 0; i < names.size(); ++i) {
    added += fmt::format(R"({}"<|{}|>": {})", i == 0 ? "" : ",", names[i], end + i);
  }
  std::string text = R"("Ġ": 0)";
  for (TokenId i = 1; i < end; ++i) text += fmt::format(R"(,"t{0}": {0})", i);
  const test::TemporaryFolder folder;
  write_file(folder / "vocab.json", {"{", text, "}"});
  write_file(folder / "added_tokens.json", {"{", added, "}"});
  write_file(folder / "merges.txt", "#version: 0.2\n");
  const auto model =
      fmt::format(R"({{"model_type": "whisper", "vocab_size": {}, "suppress_tokens": [5]}})",
                  end + names.size() + 1501);
  return read_vocabulary(Tokenizer(Checkpoint(folder.path())), Config::parse(model),
                         Config::parse(generation));
}

TEST(WhisperVocabulary, SpecialTokensAreFoundByName) {
  const Vocabulary v2 = published_vocabulary(50257, false, "{}");
  EXPECT_THAT(v2.task_prompt("haw", WhisperTask::transcribe, false),
              ElementsAre(50258, 50261, 50263, 50267));
  EXPECT_EQ(v2.no_speech, 50266);
  EXPECT_EQ(v2.timestamps, 1501);
  EXPECT_EQ(v2.language_code("German"), "de");
  EXPECT_THAT(error_of([&] { v2.language_code("yue"); }), HasSubstr("en de haw"));

  const Vocabulary v3 = published_vocabulary(50257, true, R"({"suppress_tokens": []})");
  EXPECT_THAT(v3.task_prompt("yue", WhisperTask::translate, true),
              ElementsAre(50258, 50262, 50263));
  EXPECT_EQ(v3.no_speech, 50267);
  EXPECT_THAT(v3.suppressed, IsEmpty());
}

TEST(WhisperVocabulary, EnglishOnlyModelsTakeNoLanguageOrTask) {
  const Vocabulary v = published_vocabulary(
      50256, false,
      R"({"is_multilingual": null, "suppress_tokens": null, "begin_suppress_tokens": null})");
  EXPECT_THAT(v.task_prompt("en", WhisperTask::transcribe, true), ElementsAre(50257));
  EXPECT_THAT(v.suppressed, ElementsAre(5));
  EXPECT_THAT(v.suppressed_at_start, ElementsAre(0, 50256));
  EXPECT_THAT(error_of([&] { v.language_code("de"); }), HasSubstr("only English"));
  EXPECT_THAT(error_of([&] { v.task_prompt("en", WhisperTask::translate, true); }),
              HasSubstr("cannot translate"));
}

}  // namespace
}  // namespace warploom::whisper
