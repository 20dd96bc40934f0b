#include "warploom/transcript.h"

#include "support/support.h"
#include "warploom/config.h"

namespace warploom::test {
namespace {

using enum TranscriptFormat;
using testing::HasSubstr;

Transcript example() {
  return {" One. Two.",
          "en",
          3725.5,
          {{0, 1.9996, " One.", {7, 8}, -0.25, 0.5, 0.2, 1.5},
           {2, 3, " "},
           {3723.04, 3725.5, " Two."}}};
}

std::string with_text(const std::string& text, TranscriptFormat format) {
  return format_transcript({.text = text, .segments = {{0, 1, text}}}, format);
}

TEST(Transcript, WritesEachLineFormat) {
  EXPECT_EQ(format_transcript(example(), txt), "One.\nTwo.\n");
  EXPECT_EQ(format_transcript(example(), srt),
            "1\n00:00:00,000 --> 00:00:02,000\nOne.\n\n2\n01:02:03,040 --> 01:02:05,500\nTwo.\n\n");
  EXPECT_EQ(
      format_transcript(example(), vtt),
      "WEBVTT\n\n00:00:00.000 --> 00:00:02.000\nOne.\n\n01:02:03.040 --> 01:02:05.500\nTwo.\n\n");
  EXPECT_EQ(format_transcript(example(), tsv),
            "start\tend\ttext\n0\t2000\tOne.\n3723040\t3725500\tTwo.\n");
}

TEST(Transcript, WritesJson) {
  const Config file = Config::parse(format_transcript(example(), json));
  EXPECT_EQ(file.string("text"), " One. Two.");
  EXPECT_EQ(file.string("language"), "en");
  EXPECT_EQ(file.number("duration"), 3725.5);
  const Config first = file.objects("segments").at(0);
  EXPECT_EQ(first.number("end"), 2);
  EXPECT_THAT(first.integers("tokens"), testing::ElementsAre(7, 8));
  EXPECT_EQ(first.number("avg_logprob"), -0.25);
  EXPECT_EQ(first.number("no_speech_prob"), 0.5);
  EXPECT_EQ(first.number("temperature"), 0.2);
  EXPECT_EQ(first.number("compression_ratio"), 1.5);
}

TEST(Transcript, WordsAreInJsonAndTimeTheCues) {
  Segment segment{1, 9, " One two, three four five."};
  segment.words = {
      {" One", 1, 2, 0.5}, {" two,", 2, 3}, {" three", 3, 4}, {" four", 4, 5}, {" five.", 8, 9}};
  const Transcript transcript{.segments = {segment}};
  const Config word = Config::parse(format_transcript(transcript, json))
                          .objects("segments")[0]
                          .objects("words")
                          .at(0);
  EXPECT_EQ(word.string("word"), " One");
  EXPECT_EQ(word.number("end"), 2);
  EXPECT_EQ(word.number("probability"), 0.5);
  EXPECT_EQ(format_transcript(transcript, srt, {.max_line_width = 8, .max_line_count = 2}),
            "1\n00:00:01,000 --> 00:00:03,000\nOne two,\n\n"
            "2\n00:00:03,000 --> 00:00:05,000\nthree\nfour\n\n"
            "3\n00:00:08,000 --> 00:00:09,000\nfive.\n\n");
  EXPECT_THAT(format_transcript(transcript, vtt),
              HasSubstr("05.000\nOne two, three four\n\n00:00:08"));
}

TEST(Transcript, ALayoutIsOnlyForSubtitles) {
  EXPECT_THAT(error_of([] { TranscriptWriter(txt, {42}); }), HasSubstr("srt and vtt"));
  EXPECT_THAT(error_of([] { TranscriptWriter(srt, {-1}); }), HasSubstr("negative"));
}

TEST(Transcript, ASegmentNamesItsLanguage) {
  Transcript transcript = example();
  transcript.segments[0].language = "de";
  EXPECT_EQ(
      Config::parse(format_transcript(transcript, json)).objects("segments")[0].string("language"),
      "de");
}

TEST(Transcript, AnEmptyOneIsAValidFile) {
  EXPECT_EQ(format_transcript({}, srt), "");
  EXPECT_EQ(format_transcript({}, vtt), "WEBVTT\n\n");
  EXPECT_EQ(format_transcript({}, tsv), "start\tend\ttext\n");
  EXPECT_THAT(format_transcript({}, json), HasSubstr("\"segments\":[]"));
}

TEST(Transcript, TextStaysText) {
  EXPECT_THAT(with_text("a\tb\n\nc\u2028d", tsv), HasSubstr("\ta b  c d\n"));
  EXPECT_THAT(with_text(R"("Hi," she said)", tsv), HasSubstr(R"("""Hi,"" she said")"));
  for (const std::string formula : {"=1+1", "+1", "- Yes.", "@SUM(A1)"}) {
    EXPECT_THAT(with_text(" \t" + formula, tsv), HasSubstr("\t'" + formula + "\n"));
  }
  EXPECT_THAT(with_text("<i>R&D --> x", vtt), HasSubstr("\n&lt;i&gt;R&amp;D --&gt; x\n"));
  EXPECT_THAT(with_text("<i>{\\an8} --> x", srt),
              HasSubstr("\n<\u2060i>{\u2060\\an8} --\u2060> x\n"));
  EXPECT_THAT(with_text("{y:i} C:\\New", srt), HasSubstr("\n{\u2060y:i} C:\\\u2060New\n"));
  EXPECT_THAT(with_text("1 < 2 & 3", srt), HasSubstr("\n1 < 2 & 3\n"));
  for (const TranscriptFormat format : {txt, srt, vtt, tsv, json}) {
    EXPECT_THAT(with_text("x\xE3\x83 \xC3", format), HasSubstr("x\uFFFD \uFFFD"));
  }
}

TEST(Transcript, RejectsUnknownFormatsAndImpossibleTimes) {
  EXPECT_EQ(parse_transcript_format(to_string(vtt)), vtt);
  EXPECT_THAT(error_of([] { parse_transcript_format("doc"); }), HasSubstr("\"doc\""));
  EXPECT_THAT(error_of([] { TranscriptWriter(srt).add({-1, 1, "x"}); }), HasSubstr("time -1 s"));
}

}  // namespace
}  // namespace warploom::test
