#include <random>
#include <sstream>

#include "media/script.h"
#include "support/support.h"
#include "warploom/transcript.h"

namespace warploom::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct Shown {
  double start = 0, end = 0;
  std::string text;
};

double seconds_of(const std::string& clock) {
  return 3600 * std::stod(clock) + 60 * std::stod(clock.substr(3)) + std::stod(clock.substr(6));
}

std::vector<Shown> cues_of(const std::vector<Segment>& segments, const SubtitleLayout& layout = {},
                           double duration = 0) {
  std::istringstream file(format_transcript({.duration = duration, .segments = segments},
                                            TranscriptFormat::vtt, layout));
  std::vector<Shown> cues;
  for (std::string line; std::getline(file, line);) {
    if (line.find(" --> ") != line.npos) {
      cues.push_back({seconds_of(line), seconds_of(line.substr(17))});
    } else if (!cues.empty() && !line.empty()) {
      cues.back().text += (cues.back().text.empty() ? "" : "\n") + line;
    }
  }
  return cues;
}

std::vector<std::string> texts_of(const std::vector<Segment>& segments,
                                  const SubtitleLayout& layout = {}) {
  std::vector<std::string> texts;
  for (const Shown& cue : cues_of(segments, layout)) texts.push_back(cue.text);
  return texts;
}

std::string without_spaces(std::string text) {
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
  return text;
}

void expect_shippable(const std::vector<Segment>& segments) {
  std::string spoken, shown;
  for (const Segment& segment : segments) spoken += segment.text;
  double clock = 0;
  for (const Shown& cue : cues_of(segments)) {
    SCOPED_TRACE(cue.text);
    EXPECT_GE(cue.start, std::exchange(clock, cue.end));
    EXPECT_NEAR(cue.end - cue.start, 4, 3.002);
    EXPECT_LE(std::ranges::count(cue.text, '\n'), 1);
    std::istringstream lines(cue.text);
    for (std::string line; std::getline(lines, line);) {
      EXPECT_LE(media::columns_in(media::to_characters(line)), 42);
    }
    shown += cue.text;
  }
  EXPECT_EQ(without_spaces(shown), without_spaces(spoken));
}

TEST(Subtitles, BreakAtClausesIntoBalancedLines) {
  EXPECT_THAT(
      texts_of({{0, 11,
                 " And so my fellow Americans, ask not what your country can do for you, "
                 "ask what you can do for your country."}}),
      ElementsAre("And so my fellow Americans,", "ask not what your country can do for you,",
                  "ask what you can do for your country."));
  EXPECT_THAT(texts_of({{0, 4, " We spoke about it at length with Dr. Watson in the morning."}}),
              ElementsAre("We spoke about it at length\nwith Dr. Watson in the morning."));
  EXPECT_THAT(texts_of({{0, 4, " Vous en êtes vraiment sûr ? Je ne le crois pas du tout !"}}),
              ElementsAre("Vous en êtes vraiment sûr ?", "Je ne le crois pas du tout !"));
}

TEST(Subtitles, BreakScriptsWithoutSpacesAtTheirMarksAndParticles) {
  EXPECT_THAT(texts_of({{0, 9,
                         "今日は天気がとても良いので、私たちは近くの公園まで歩いて行きました。"
                         "そこでコーヒーを飲みながらコンピューターの話をしました。"}}),
              ElementsAre("今日は天気がとても良いので、\n私たちは近くの公園まで歩いて行きました。",
                          "そこでコーヒーを飲みながら\nコンピューターの話をしました。"));
  expect_shippable({{0, 20,
                     "我们今天要讨论的是人工智能在医疗领域的应用以及它可能带来的各种风险和挑战"
                     "同时也会介绍一些最新的研究成果和未来的发展方向希望大家能够有所收获"}});
}

TEST(Subtitles, ASentenceRunsOnAcrossSegments) {
  EXPECT_THAT(texts_of({{0, 2, " It was the end of the"}, {2, 2.4, " day."}}),
              ElementsAre("It was the end of the day."));
  EXPECT_THAT(texts_of({{0, 0.4, "Yes."}, {0.4, 0.8, "No."}, {0.8, 1.4, "Well."}}),
              ElementsAre("Yes. No. Well."));
}

TEST(Subtitles, ABriefCueStaysForASecondAndALongOneLeaves) {
  const std::vector<Shown> cues =
      cues_of({{1, 1.2, " Yes."}, {5, 35, " Thank you."}, {39.7, 40, " Bye."}}, {}, 40);
  ASSERT_EQ(cues.size(), 3);
  EXPECT_EQ(std::pair(cues[0].start, cues[0].end), std::pair(1.0, 2.0));
  EXPECT_EQ(std::pair(cues[1].start, cues[1].end), std::pair(5.0, 12.0));
  EXPECT_EQ(std::pair(cues[2].start, cues[2].end), std::pair(39.2, 40.0));
}

TEST(Subtitles, AWordOfNoLengthStillGetsTimeOnScreen) {
  Segment segment{1, 3, " a b c"};
  segment.words = {{" a", 1, 1}, {" b", 1, 3}, {" c", 3, 3}};
  const std::vector<Shown> cues = cues_of({segment}, {1, 1});
  ASSERT_EQ(cues.size(), 3);
  for (const Shown& cue : cues) EXPECT_GE(cue.end - cue.start, 1) << cue.text;
}

TEST(Subtitles, LinesFitAnyLayout) {
  EXPECT_THAT(texts_of({{0, 3, "a unbreakable <b>"}}, {6, 9}),
              ElementsAre("a\nunbrea\nkable\n&lt;b&gt;"));
  EXPECT_THAT(texts_of({{0, 4, "abcd efg"}}, {6, 1}), ElementsAre("abcd", "efg"));
}

TEST(Subtitles, AnySpeechFitsWithOrWithoutItsWords) {
  const std::array<std::string, 10> words{
      " a",     " the",    " weaver,", " loom", " done.",
      " which", " thread", " of",      "織物",  " incomprehensibly"};
  std::mt19937 random(7);
  std::vector<Segment> segments;
  for (double clock = 0; clock < 600;) {
    Segment& segment = segments.emplace_back(Segment{.start = clock});
    for (int count = 1 + static_cast<int>(random() % 40); count > 0; --count) {
      const double end = clock + 0.1 * static_cast<double>(1 + random() % 5);
      segment.words.push_back({words[random() % words.size()], clock, end});
      segment.text += segment.words.back().word;
      segment.end = end;
      clock = end + (random() % 8 == 0 ? 0.25 * static_cast<double>(random() % 8) : 0);
    }
  }
  expect_shippable(segments);
  for (Segment& segment : segments) segment.words.clear();
  expect_shippable(segments);
}

TEST(Subtitles, AWriterHoldsBackOnlyWhatMayContinue) {
  TranscriptWriter writer(TranscriptFormat::srt);
  EXPECT_THAT(writer.add({0, 2, " A whole sentence."}), HasSubstr("A whole sentence."));
  EXPECT_EQ(writer.add({2, 4, " And half of"}), "");
  EXPECT_EQ(writer.advance(4.5), "");
  EXPECT_EQ(writer.advance(9), "2\n00:00:02,000 --> 00:00:04,000\nAnd half of\n\n");
  EXPECT_EQ(writer.finish({}), "");
}

}  // namespace
}  // namespace warploom::test
