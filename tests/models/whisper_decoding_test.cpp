// Rules and searches, with scripted logits in place of the model.

#include <fmt/core.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "base/files.h"
#include "models/whisper/choice.h"
#include "models/whisper/frontend.h"
#include "models/whisper/search.h"
#include "support/speech.h"
#include "warploom/executable.h"
#include "warploom/ops.h"

namespace warploom::whisper {
namespace {

using test::error_of;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using Tokens = std::vector<TokenId>;

constexpr float infinity = std::numeric_limits<float>::infinity();

/// The graph that chooses tokens, for one row.
class Chooser {
 public:
  struct Result {
    Tokens tokens;
    std::vector<float> logits;
    float log_total = 0, log_total_of_all = 0;

    Choices choices() const { return {tokens, logits, log_total, log_total_of_all}; }
  };

  Chooser(const Vocabulary& v, std::int64_t count, const std::string& device)
      : noise_(noise_count(v)), executable_(graph(v, count), Device(device)) {}

  Result operator()(const std::vector<float>& logits, const Rules& rules, float temperature = 0) {
    std::extreme_value_distribution<float> gumbel;
    for (float& value : noise_) value = gumbel(random_);
    const auto [first, end] = rules.allowed_timestamps();
    context_.set<float>("logits", logits);
    context_.set<TokenId>("rules", Tokens{static_cast<TokenId>(rules.allowed_text()), first, end});
    context_.set<float>("temperature", {&temperature, 1});
    context_.set<float>("noise", noise_);
    context_.run();
    const Array tokens = context_.read("tokens"), chosen = context_.read("chosen");
    return {{tokens.values<TokenId>().begin(), tokens.values<TokenId>().end()},
            {chosen.values<float>().begin(), chosen.values<float>().end()},
            context_.read("total").values<float>()[0],
            context_.read("all").values<float>()[0]};
  }

 private:
  static Graph graph(const Vocabulary& v, std::int64_t count) {
    const Tensor logits = input("logits", DType::f32, {1, v.size});
    const Tensor rules = input("rules", DType::i32, {3});
    const ChoiceOutputs out = choose(
        logits, v,
        {slice(rules, 0, 0, 1), slice(rules, 0, 1, 2), slice(rules, 0, 2, 3),
         input("temperature", DType::f32, {1}), input("noise", DType::f32, {1, noise_count(v)})},
        count);
    return Graph()
        .output("tokens", out.tokens)
        .output("chosen", out.logits)
        .output("total", out.log_total)
        .output("all", log_sum_exp(logits));
  }

  std::mt19937_64 random_{1};
  std::vector<float> noise_;
  Executable executable_;
  Context context_{executable_};
};

/// The fixture's tokenizer. Its windows last one second, or 50 timestamps.
class Decoding : public testing::TestWithParam<std::string> {
 protected:
  TokenId id(std::string_view name) const { return frontend.tokenizer->id(name); }
  TokenId at(int timestamp) const { return v.first_timestamp() + timestamp; }

  std::vector<float> logits_of(const std::map<TokenId, float>& probabilities) const {
    std::vector<float> logits(v.size, -100);
    for (const auto& [token, probability] : probabilities) logits[token] = std::log(probability);
    return logits;
  }

  const Frontend frontend{Checkpoint(test::whisper_fixture())};
  const Vocabulary& v = frontend.vocabulary;
  const TokenId a = id("a"), b = id("b"), c = id("c");
};

class WhisperRules : public Decoding {
 protected:
  /// What may follow `history` when text is far likelier than timestamps.
  Tokens allowed_after(const Tokens& history, bool timestamps = true) {
    Rules rules(v, timestamps);
    for (const TokenId token : history) rules.accept(token);
    Tokens allowed;
    // A token is allowed if it is chosen when the model likes it best.
    for (TokenId token = 0; token < v.size; ++token) {
      std::vector<float> logits(v.size, 0);
      std::fill(logits.begin() + at(0), logits.end(), -10.0F);
      logits[token] = 5;
      if (chooser(logits, rules).tokens[0] == token) allowed.push_back(token);
    }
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

  Chooser chooser{v, 1, GetParam()};
};
INSTANTIATE_TEST_SUITE_P(On, WhisperRules, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(WhisperRules, TimestampsOpenAndCloseSegmentsInOrder) {
  EXPECT_EQ(allowed_after({}), ranges({{at(0), at(10)}}));
  EXPECT_EQ(allowed_after({at(4)}), ranges({{0, v.end}}));
  EXPECT_EQ(allowed_after({at(4), a}), ranges({{0, v.end}, {at(5), at(50)}}));
  EXPECT_EQ(allowed_after({at(4), a, at(9)}), ranges({{v.end, v.end}, {at(9), at(50)}}));
  EXPECT_EQ(allowed_after({at(4), a, at(9), at(9)}), ranges({{0, v.end}}));
  EXPECT_EQ(allowed_after({at(4), a, at(50), at(50), b}), ranges({{0, v.end}}));
}

TEST_P(WhisperRules, UntimedTextCannotStartBlank) {
  const TokenId space = frontend.tokenizer->encode(" ").front();
  EXPECT_EQ(allowed_after({}, false), ranges({{0, space - 1}, {space + 1, v.end - 1}}));
  EXPECT_EQ(allowed_after({a}, false), ranges({{0, v.end}}));
}

TEST_P(WhisperRules, TimestampsWinTogether) {
  Rules rules(v, true);
  rules.accept(at(0));
  rules.accept(a);
  const auto result = chooser(logits_of({{b, 0.4F}, {at(7), 0.25F}, {at(8), 0.35F}}), rules);
  EXPECT_EQ(result.tokens[0], at(8));
  EXPECT_NEAR(std::exp(result.logits[0] - result.log_total), 0.35 / 0.6, 1e-5);
}

TEST_P(WhisperRules, NonFiniteLogitsAreAnError) {
  for (const float bad : {infinity, std::nanf("")}) {
    const auto search = make_search(v, {.max_tokens = 1});
    const auto result = chooser(logits_of({{a, bad}}), search->beams()[0].rules);
    EXPECT_THAT(error_of([&] { search->advance(std::array{result.choices()}); }),
                HasSubstr("not finite"));
  }
}

TEST_P(WhisperRules, TheBestOfARealVocabularyAreThoseOfASort) {
  const Vocabulary large{
      .size = 51866, .end = 50257, .start = 50258, .no_timestamps = 50364, .timestamps = 1501};
  const Array array = test::random_floats({large.size}, 3, 3);
  std::vector<float> logits(array.values<float>().begin(), array.values<float>().end());
  logits[0] = logits[255] = logits[256] = logits[large.end] = 20;
  logits[large.start] = 21;
  Tokens sorted(large.end + 1);
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::stable_sort(sorted, std::greater(), [&](TokenId token) { return logits[token]; });
  const auto log_total = [&](std::size_t count) {
    double sum = 0;
    for (const double logit : std::span(logits).first(count)) sum += std::exp(logit);
    return std::log(sum);
  };
  const auto result = Chooser(large, 7, GetParam())(logits, Rules(large, false));
  EXPECT_EQ(result.tokens, Tokens(sorted.begin(), sorted.begin() + 7));
  EXPECT_EQ(result.logits[6], logits[sorted[6]]);
  EXPECT_NEAR(result.log_total, log_total(large.end + 1), 1e-5);
  EXPECT_NEAR(result.log_total_of_all, log_total(large.size), 1e-5);
}

TEST_P(WhisperRules, NoTokenIsOfferedTwiceWhenTheyRunOut) {
  Rules rules(v, true);
  for (const TokenId token : {at(0), a, at(50)}) rules.accept(token);
  const auto result = Chooser(v, 4, GetParam())(logits_of({{v.end, 0.6F}, {at(50), 0.4F}}), rules);
  EXPECT_THAT(result.tokens, ElementsAre(v.end, at(50), testing::_, testing::_));
  EXPECT_THAT(result.logits, ElementsAre(std::log(0.6F), std::log(0.4F), -infinity, -infinity));
}

TEST_P(WhisperRules, SamplesFollowTheTemperedDistribution) {
  const TokenId late = v.end - 1;
  const auto logits = logits_of({{a, 0.2F}, {b, 0.1F}, {late, 0.3F}, {7, 0.4F}});
  for (const int count : {1, 3}) {
    Chooser sampler(v, count, GetParam());
    std::map<TokenId, int> counts;
    for (int i = 0; i < 2000; ++i) ++counts[sampler(logits, Rules(v, false), 0.5).tokens[0]];
    EXPECT_EQ(counts[a] + counts[b] + counts[late], 2000);
    EXPECT_NEAR(counts[a] / 2000.0, 0.04 / 0.14, 0.03);
    EXPECT_NEAR(counts[b] / 2000.0, 0.01 / 0.14, 0.02);
  }
}

class WhisperSearch : public Decoding {
 protected:
  using Tree = std::map<Tokens, std::map<TokenId, float>>;

  /// After a history that `tree` lacks, every text token is as likely as another.
  Hypothesis run(const Tree& tree, SearchOptions options, bool timestamps = false) {
    options.timestamps = timestamps;
    const auto search = make_search(v, options);
    Chooser chooser(v, options.beams + 1, GetParam());
    for (std::vector<Tokens> rows(1); !rows.empty();) {
      std::vector<Chooser::Result> results;
      results.reserve(rows.size());
      for (std::size_t i = 0; i < rows.size(); ++i) {
        results.push_back(
            chooser(tree.contains(rows[i]) ? logits_of(tree.at(rows[i])) : logits_of({}),
                    search->beams()[i].rules));
      }
      std::vector<Choices> choices(results.size());
      std::ranges::transform(results, choices.begin(), &Chooser::Result::choices);
      search->advance(choices);
      const std::vector<Tokens> previous = std::exchange(rows, {});
      for (const Beam& beam : search->beams())
        rows.emplace_back(previous.at(beam.parent)).push_back(beam.token);
    }
    return search->best();
  }
};
INSTANTIATE_TEST_SUITE_P(On, WhisperSearch, testing::Values("cpu"), test::device_label);

TEST_P(WhisperSearch, BeamsFindWhatGreedySearchMisses) {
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
  EXPECT_THAT(beam.logprobs, testing::Pointwise(testing::FloatNear(1e-5), {std::log(0.4F), 0.0F}));
}

TEST_P(WhisperSearch, BeamsAreRankedByTheirMean) {
  const Tree tree = {{{}, {{a, 1}}},
                     {{a}, {{v.end, 0.55F}, {b, 0.45F}}},
                     {{a, b}, {{c, 1}}},
                     {{a, b, c}, {{v.end, 1}}}};
  EXPECT_THAT(run(tree, {.max_tokens = 9}).tokens, ElementsAre(a));
  EXPECT_THAT(run(tree, {.max_tokens = 9, .beams = 3}).tokens, ElementsAre(a, b, c));
}

TEST_P(WhisperSearch, TimesNeedNotCrowdOutAnotherText) {
  Tree tree = {{{}, {{at(0), 0.51F}, {at(1), 0.49F}}}};
  for (const TokenId start : {at(0), at(1)}) {
    tree[{start}] = {{a, 0.6F}, {b, 0.4F}};
    tree[{start, a}] = {{v.end, 0.3F}, {b, 0.25F}, {c, 0.25F}, {a, 0.2F}};
    tree[{start, b}] = {{v.end, 1}};
  }
  EXPECT_THAT(run(tree, {.max_tokens = 3, .beams = 2}, true).tokens, ElementsAre(at(0), a));
  EXPECT_THAT(run(tree, {.max_tokens = 3, .beams = 2, .distinct_texts = true}, true).tokens,
              ElementsAre(at(0), b));
}

TEST_P(WhisperSearch, StopsAtTheTokenLimit) {
  const Tree tree = {{{}, {{a, 1}}}, {{a}, {{b, 1}}}, {{a, b}, {{c, 1}}}};
  for (const int beams : {1, 4}) {
    EXPECT_THAT(run(tree, {.max_tokens = 1, .beams = beams}).tokens, ElementsAre(a));
    EXPECT_THAT(run(tree, {.max_tokens = 2, .beams = beams}).tokens, ElementsAre(a, b));
  }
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
