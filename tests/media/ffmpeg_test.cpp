// Containers that are read through ffmpeg, and files that it makes.

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>
#include <numeric>

#include "media/audio_fixture.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// Of each tenth of a second. WebM's times are whole milliseconds, so it does not keep the phase.
std::vector<float> loudness(const std::vector<float>& samples) {
  std::vector<float> sums(samples.size() / (rate / 10) + 1);
  for (std::size_t i = 0; i < samples.size(); ++i) sums[i / (rate / 10)] += std::abs(samples[i]);
  return sums;
}

class FfmpegTest : public AudioTest {
 protected:
  void SetUp() override {
    if (!ffmpeg("-version >/dev/null")) GTEST_SKIP() << "ffmpeg is not installed";
    write_file(folder / "tone.wav", encode(tone(rate), wav16));
    write_file(folder / "speech.wav", encode(speech(), wav16));
  }

  bool ffmpeg(const std::string& arguments) const {
    const std::string line =
        fmt::format("cd '{}' && ffmpeg -loglevel error {}", folder.path().string(), arguments);
    return std::system(line.c_str()) == 0;  // NOLINT(bugprone-command-processor)
  }

  std::string convert(const std::string& arguments, const std::string& name) const {
    EXPECT_TRUE(ffmpeg(arguments + " " + name));
    return read_text_file(folder / name);
  }

  /// That `samples` are `length` seconds of silence with the tone at each of `starts`.
  static void expect_tones(const std::vector<float>& samples, const std::vector<double>& starts,
                           double length) {
    EXPECT_NEAR(static_cast<double>(samples.size()) / rate, length, 0.15);
    std::vector<float> expected(samples.size() + rate);
    for (const double start : starts) {
      const auto first = static_cast<std::size_t>(start * rate);
      expected.resize(std::max(expected.size(), first + std::size_t{2} * rate));
      std::ranges::copy(tone(rate), &expected[first]);
    }
    expected.resize(samples.size());
    EXPECT_LT(distance(loudness(samples), loudness(expected)), 0.15);
  }
};

TEST_F(FfmpegTest, DecodesM4aAndWebmFromFilesAndFromMemory) {
  for (const char* name : {"tone.m4a", "tone.webm"}) {
    const std::string file = convert("-i tone.wav", name);
    std::vector<float> samples = decode(file);
    EXPECT_EQ(AudioReader::from_bytes(file, "upload", rate).read_all(), samples);
    EXPECT_NEAR(static_cast<double>(samples.size()), 2 * rate, 0.05 * rate);
    samples.resize(std::size_t{2} * rate);
    EXPECT_LT(distance(loudness(samples), loudness(tone(rate))), 0.05) << name;
    EXPECT_THAT(warnings, IsEmpty());
  }
}

TEST_F(FfmpegTest, AVideosSoundKeepsItsClock) {
  const std::string picture = "-f lavfi -i color=size=16x16:duration=3";
  const std::vector<float> samples =
      decode(convert(picture + " -itsoffset 1 -i tone.wav -c:v mpeg4 -c:a flac", "late.mkv"));
  ASSERT_EQ(samples.size(), 3 * rate);
  EXPECT_LT(distance({samples.begin() + rate, samples.end()}, tone(rate)), 1e-3);
  EXPECT_THAT(error_of([&] { decode(convert(picture + " -c:v mpeg4", "mute.mp4")); }),
              HasSubstr("has no audio"));
}

TEST_F(FfmpegTest, DecodesEverySelfContainedContainer) {
  const std::string picture = "-f lavfi -i color=size=64x64:duration=2 ";
  const std::vector<std::pair<std::string, std::string>> files{
      {"a.mxf", "-map 0 -map 1 -ar 48000"},
      {"a.ogv", "-map 0 -map 1 -c:a libvorbis"},
      {"a.m2ts", "-map 0 -map 1 -c:a ac3 -ar 48000"},
      {"a.caf", "-vn -c:a alac"},
      {"a.dts", "-strict -2 -ar 48000"},
      {"a.wv", ""},
      {"a.oga", "-c:a flac"}};
  std::string line = picture + "-i tone.wav";
  for (const auto& [name, options] : files) line += fmt::format(" {} {}", options, name);
  ASSERT_TRUE(ffmpeg(line));
  for (const auto& [name, options] : files) {
    SCOPED_TRACE(name);
    expect_tones(decode(read_text_file(folder / name)), {0}, 2);
    EXPECT_THAT(warnings, IsEmpty());
  }
  const std::string link = read_text_file(folder / "a.oga");
  expect_tones(decode(link + encode(tone(rate), vorbis) + link), {0, 2, 4}, 6);
}

TEST_F(FfmpegTest, APlaylistIsRefused) {
  convert("-i tone.wav", "tone.ts");
  const std::string part = (folder / "tone.ts").string();
  for (const std::string& list :
       {"ffconcat version 1.0\nfile '" + part + "'\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n" + part + "\n#EXT-X-ENDLIST\n"}) {
    EXPECT_THAT(error(list), HasSubstr("is not audio"));
  }
}

TEST_F(FfmpegTest, AChangeOfFormatOrAJoinKeepsEveryTime) {
  const std::string stereo = convert("-i tone.wav -af 'pan=stereo|c0=c0|c1=c0' -ar 48000", "a.ac3");
  const std::string surround = convert("-i tone.wav -ac 6 -ar 48000", "b.ac3");
  write_file(folder / "joined.ac3", stereo + surround + stereo);
  expect_tones(decode(convert("-i joined.ac3 -c copy", "joined.mkv")), {0, 2.016, 4.032}, 6);
  const std::string webm = convert("-i tone.wav", "tone.webm");
  expect_tones(decode(webm + webm), {0, 2}, 4);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(FfmpegTest, AChangeOfRateLosesNoSoundAndAddsNoSilence) {
  const std::string fast = convert("-i tone.wav -ar 48000", "fast.aac");
  const std::string slow = convert("-i tone.wav -ar 32000", "slow.aac");
  expect_tones(decode(fast + slow + fast), {0.02, 2.06, 4.1}, 6.1);
  expect_tones(decode(slow + fast + slow), {0.03, 2.07, 4.11}, 6.1);
  const std::string radio = convert("-i tone.wav", "slow.ts");
  expect_tones(decode(radio + convert("-i tone.wav -ar 48000", "fast.ts")), {0.03, 2.03}, 4);
}

TEST_F(FfmpegTest, ContainersThatWereJoinedAreReadInTurn) {
  for (const std::string kind : {"m4a", "mka", "aiff", "caf", "au", "w64", "avi", "wma"}) {
    SCOPED_TRACE(kind);
    const std::string first = convert("-i tone.wav -ar 48000 b." + kind, "a." + kind);
    const std::string second = read_text_file(folder / ("b." + kind));
    const std::vector<float> samples = decode(first + second);
    EXPECT_THAT(warnings, IsEmpty());
    std::vector<float> expected = decode(first);
    std::ranges::copy(decode(second), std::back_inserter(expected));
    EXPECT_EQ(samples, expected);
  }
  const std::string live = convert("-i tone.wav -live 1", "live.webm");
  const std::string m4a = read_text_file(folder / "a.m4a");
  expect_tones(decode(live + convert("-i tone.wav -c:a libvorbis", "other.webm") + live), {0, 2, 4},
               6);
  const std::string song = convert("-i tone.wav", "a.mp3");
  EXPECT_EQ(decode(m4a + song).size(), decode(m4a).size() + decode(song).size());
  EXPECT_THAT(warnings, IsEmpty());

  std::string file = read_text_file(folder / "a.aiff");
  for (int i = 0; i < 10000; ++i) file.append("FORM\0\0\0\4AIFF", 12);
  EXPECT_THAT(error(file), HasSubstr("damaged"));
}

TEST_F(FfmpegTest, FilesOfDifferentFormatsThatWereJoinedAreReadInTurn) {
  std::map<std::string, std::string> files;
  convert("-i tone.wav b.wav b.flac b.ogg b.m4a b.wv b.aac -write_id3v1 1 -metadata title=b",
          "b.mp3");
  for (const std::string kind : {"wav", "flac", "ogg", "m4a", "wv", "aac", "mp3"}) {
    files[kind] = read_text_file(folder / ("b." + kind));
  }
  for (const auto& [first, second] : {std::pair("wv", "wv"),
                                      {"wv", "mp3"},
                                      {"mp3", "m4a"},
                                      {"mp3", "wav"},
                                      {"mp3", "aac"},
                                      {"wav", "m4a"},
                                      {"flac", "m4a"},
                                      {"flac", "ogg"},
                                      {"ogg", "flac"},
                                      {"aac", "wav"}}) {
    SCOPED_TRACE(fmt::format("{} and {}", first, second));
    std::vector<float> expected = decode(files[first]);
    std::ranges::copy(decode(files[second]), std::back_inserter(expected));
    EXPECT_EQ(decode(files[first] + files[second]), expected);
    EXPECT_EQ(decode_piped(files[first] + files[second]), expected);
    EXPECT_THAT(warnings, IsEmpty());
  }
}

TEST_F(FfmpegTest, DtsInAWavFileIsDecoded) {
  ASSERT_TRUE(ffmpeg("-i tone.wav -ar 48000 -c:a dca -strict -2 -f spdif tone.spdif"));
  const std::string file = convert("-f s16le -ar 48000 -ac 2 -i tone.spdif -c copy", "dts.wav");
  expect_tones(decode(file), {0}, 2);
  expect_tones(decode_piped(file), {0}, 2);
}

TEST_F(FfmpegTest, ABroadcastKeepsTheClockOfItsPicture) {
  const auto broadcast = [&](int seconds, const std::string& sound, const std::string& name) {
    return convert(
        fmt::format("-y -f lavfi -i color=size=16x16:duration={} {} -c:v mpeg2video -c:a mp2",
                    seconds, sound),
        name);
  };
  expect_tones(decode(broadcast(4, "-itsoffset 2 -i tone.wav", "late.ts")), {2}, 4);
  expect_tones(decode(broadcast(22, "-itsoffset 20 -i tone.wav", "late.mpg")), {20}, 22);
  const std::string gap = "-stream_loop 1 -i tone.wav -af 'asetpts=PTS+gte(T\\,2)*15/TB'";
  expect_tones(decode(broadcast(19, gap, "gap.ts")), {0, 17}, 19);

  const std::string early = broadcast(2, "-i tone.wav", "early.ts");
  const std::string later = broadcast(2, "-i tone.wav -output_ts_offset 900", "later.ts");
  expect_tones(decode(early + later), {0, 2}, 4);
  expect_tones(decode(later + early), {0, 2}, 4);
}

TEST_F(FfmpegTest, TheTrackWithSpeechIsTaken) {
  const std::string file = convert(
      "-i speech.wav -filter_complex 'volume=0[mute]' -map '[mute]' -map 0 -c:a flac "
      "-metadata:s:a:1 language=eng",
      "two.mkv");
  EXPECT_LT(distance(decode(file), speech()), 1e-3);
  EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr("using sound track 1"), HasSubstr("0 (flac"),
                                          HasSubstr("1 (flac, 1 channel, eng)"))));
  EXPECT_LT(distance(decode_piped(file), speech()), 1e-3);
  EXPECT_THAT(decode(file, {.track = 0}), testing::Each(0));
  EXPECT_THAT(error_of([&] { decode(file, {.track = 2}); }),
              AllOf(HasSubstr("no sound track 2"), HasSubstr("eng")));

  AudioReader reader = AudioReader::from_bytes(file, "upload", rate);
  ASSERT_TRUE(reader.next_track());
  EXPECT_THAT(reader.read_all(), testing::Each(0));
  EXPECT_FALSE(reader.next_track());
  EXPECT_FALSE(AudioReader::from_bytes(file, "upload", rate, {}, {.track = 0}).next_track());
}

TEST_F(FfmpegTest, DialogueInTheCentreIsHeardOverMusic) {
  const auto mix = [&](const std::string& places, const std::string& name) {
    return convert(fmt::format("-i speech.wav -f lavfi -i sine=300:r=16000 -filter_complex "
                               "'amerge,pan={}' {}",
                               places,
                               name.ends_with("mka")   ? "-c:a flac"
                               : name.ends_with("mkv") ? "-c:a pcm_s16le"
                                                       : ""),
                   name);
  };
  const auto flaw = [](std::vector<float> samples) {
    samples.resize(speech().size());
    return distance(samples, speech());
  };
  for (const auto& [layout, name] : {std::pair("5.1", "a.wav"),
                                     {"7.1", "a.flac"},
                                     {"5.1", "a.ogg"},
                                     {"5.1", "a.mka"},
                                     {"5.1", "a.mkv"},
                                     {"5.1", "a.aiff"}}) {
    SCOPED_TRACE(name);
    const std::string file = mix(std::string(layout) + "|FC=c0|FL=c1|FR=c1", name);
    EXPECT_LT(flaw(decode(file)), 0.4);
    EXPECT_LT(flaw(decode(file, {.channel = 2})), 0.2);
  }
  // Speech at the sides is not turned down, whether the centre is silent or hums.
  for (const auto& [centre, name] : {std::pair("", "b.wav"), {"|FC=0.2*c1", "c.wav"}}) {
    std::vector<float> samples = decode(mix(std::string("5.1|FL=c0|FR=c0") + centre, name));
    const double gain =
        std::sqrt(std::inner_product(samples.begin(), samples.end(), samples.begin(), 0.0));
    const std::vector<float> clean = speech();
    EXPECT_GT(std::inner_product(samples.begin(), samples.end(), clean.begin(), 0.0) / gain /
                  std::sqrt(std::inner_product(clean.begin(), clean.end(), clean.begin(), 0.0)),
              0.95)
        << name;
  }
}

TEST_F(FfmpegTest, ANameIsNeverAnOptionOrAProtocol) {
  const std::string file = convert("-i tone.wav", "tone.m4a");
  for (const char* name : {"-version", "concat:a|b", "$(false); 'x' %d.m4a"}) {
    write_file(folder / name, file);
    EXPECT_EQ(AudioReader(folder / name, rate).read_all(), decode(file)) << name;
    EXPECT_EQ(AudioReader::from_bytes(file, name, rate).read_all(), decode(file)) << name;
  }
}

TEST_F(FfmpegTest, ACtrlCThatTheParentSurvivesLosesNoSound) {
  convert("-stream_loop 29 -i tone.wav", "minute.m4a");
  AudioReader audio(folder / "minute.m4a", rate, reporter);
  std::array<float, 1> first{};
  audio.read(first);
  pid_t child = 0;
  std::ifstream("/proc/thread-self/children") >> child;
  if (child <= 0) GTEST_SKIP() << "this kernel does not list a thread's children";
  kill(child, SIGINT);
  EXPECT_GE(1 + audio.read_all().size(), 60 * rate);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(FfmpegTest, DamageAndAMissingProgramAreReported) {
  const std::string file = convert("-i tone.wav", "tone.webm");
  EXPECT_LT(decode(file.substr(0, file.size() * 3 / 4)).size(), 2 * rate);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cut short")));
  const char* found = std::getenv("PATH");
  const std::string path = found == nullptr ? "" : found;
  setenv("PATH", folder.path().c_str(), 1);
  const std::string message = error_of([&] { decode(file); });
  setenv("PATH", path.c_str(), 1);
  EXPECT_THAT(message, AllOf(HasSubstr("WebM"), HasSubstr("install ffmpeg")));
}

}  // namespace
}  // namespace warploom::test
