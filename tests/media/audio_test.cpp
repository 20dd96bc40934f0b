#include "warploom/audio.h"

#include <sndfile.h>
#include <sys/stat.h>

#include <cmath>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <future>
#include <numbers>

#include "base/fail.h"
#include "base/files.h"
#include "support/support.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int rate = 16000;
constexpr int wav16 = SF_FORMAT_WAV | SF_FORMAT_PCM_16;
constexpr int flac = SF_FORMAT_FLAC | SF_FORMAT_PCM_16;
constexpr int vorbis = SF_FORMAT_OGG | SF_FORMAT_VORBIS;
constexpr int opus = SF_FORMAT_OGG | SF_FORMAT_OPUS;
constexpr int mp3 = SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III;

/// Two seconds of a tone that swells and fades, in one channel for each gain.
std::vector<float> tone(int tone_rate, const std::vector<float>& gains = {1}, double hertz = 440) {
  std::vector<float> samples;
  for (int i = 0; i < 2 * tone_rate; ++i) {
    const double angle = std::numbers::pi * i / tone_rate;
    const double value = 0.5 * std::sin(angle / 2) * std::sin(2 * angle * hertz);
    for (const float gain : gains) samples.push_back(static_cast<float>(gain * value));
  }
  return samples;
}

std::vector<float> speech() {
  return AudioReader(source_path("samples/hello.flac"), rate).read_all();
}

double distance(const std::vector<float>& actual, const std::vector<float>& expected) {
  return relative_error(Array({std::ssize(actual)}, actual),
                        Array({std::ssize(expected)}, expected));
}

std::string u32(std::uint32_t value) {
  return {static_cast<char>(value), static_cast<char>(value >> 8), static_cast<char>(value >> 16),
          static_cast<char>(value >> 24)};
}

class AudioTest : public testing::Test {
 protected:
  std::string encode(const std::vector<float>& samples, int format, int file_rate = rate,
                     int channels = 1) const {
    SF_INFO info{.samplerate = file_rate, .channels = channels, .format = format};
    SNDFILE* file = sf_open((folder / "encoded").c_str(), SFM_WRITE, &info);
    if (file == nullptr) fail(ErrorKind::unsupported, "cannot encode: {}", sf_strerror(nullptr));
    sf_write_float(file, samples.data(), std::ssize(samples));
    sf_close(file);
    return read_text_file(folder / "encoded");
  }

  std::vector<float> decode(const std::string& contents) {
    write_file(folder / "测试 é", contents);
    warnings.clear();
    return AudioReader(folder / "测试 é", rate, reporter).read_all();
  }

  std::vector<float> decode_piped(const std::string& contents) {
    fs::remove(folder / "pipe");
    EXPECT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
    auto writer = std::async(std::launch::async, [&] { write_file(folder / "pipe", contents); });
    std::vector<float> samples = AudioReader(folder / "pipe", rate, reporter).read_all();
    writer.get();
    return samples;
  }

  std::string error(const std::string& contents) {
    return error_of([&] { decode(contents); });
  }

  TemporaryFolder folder;
  std::vector<std::string> warnings;
  Reporter reporter{[this](std::string_view message) { warnings.emplace_back(message); }};
};

TEST_F(AudioTest, EveryFormatRateAndChannelCountGivesTheSameSoundQuietly) {
  struct Case {
    int format;
    int rate;
    int channels;
    double tolerance;  ///< The codec's own loss.
  };
  testing::internal::CaptureStderr();
  for (const Case& c : std::vector<Case>{{wav16, 16000, 1, 2e-4},
                                         {SF_FORMAT_WAV | SF_FORMAT_PCM_U8, 22050, 1, 0.03},
                                         {SF_FORMAT_WAVEX | SF_FORMAT_PCM_24, 48000, 6, 2e-4},
                                         {SF_FORMAT_WAV | SF_FORMAT_PCM_32, 96000, 2, 2e-4},
                                         {SF_FORMAT_WAV | SF_FORMAT_FLOAT, 44100, 3, 2e-4},
                                         {SF_FORMAT_WAV | SF_FORMAT_ULAW, 8000, 1, 0.03},
                                         {SF_FORMAT_RF64 | SF_FORMAT_PCM_16, 16000, 1, 2e-4},
                                         {flac, 44100, 2, 2e-4},
                                         {vorbis, 44100, 2, 0.05},
                                         {opus, 48000, 1, 0.05},
                                         {mp3, 44100, 2, 0.05}}) {
    SCOPED_TRACE(fmt::format("format {:#x}", c.format));
    const std::string file =
        encode(tone(c.rate, std::vector<float>(c.channels, 1)), c.format, c.rate, c.channels);
    const std::vector<float> samples = decode(file);
    EXPECT_LT(distance(samples, tone(rate)), c.tolerance);
    EXPECT_EQ(AudioReader(folder / "encoded", rate).duration(), 2.0);
    EXPECT_EQ(decode_piped(file), samples);
    EXPECT_THAT(warnings, IsEmpty());
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(AudioTest, ResamplingIsBandLimitedAndIndependentOfTheReadSize) {
  const std::vector<float> aliased = AudioReader(tone(48000, {1}, 12000), 48000, rate).read_all();
  EXPECT_THAT(aliased, testing::Each(testing::FloatNear(0, 1e-4F)));

  AudioReader reader(tone(11025), 11025, rate);
  std::vector<float> joined;
  std::array<float, 7> piece{};
  while (const std::size_t count = reader.read(piece)) {
    joined.insert(joined.end(), piece.begin(), piece.begin() + count);
  }
  EXPECT_EQ(joined, AudioReader(tone(11025), 11025, rate).read_all());
  EXPECT_EQ(reader.read(piece), 0);
  EXPECT_THAT(error_of([] { AudioReader({}, 0, rate); }), HasSubstr("is 0 Hz"));
}

TEST_F(AudioTest, WalksWavChunksAndSeesThroughPlaceholderLengths) {
  const std::string plain = encode(tone(rate), wav16);
  const std::vector<float> expected = decode(plain);
  const std::string body = "WAVEJUNK" + u32(4) + "....odd " + u32(3) + "abc\0"s + plain.substr(12) +
                           "LIST" + u32(4) + "INFO";
  EXPECT_EQ(decode("RIFF" + u32(body.size()) + body), expected);
  for (const std::uint32_t size : {0U, 0xFFFFFFFFU, 0x7FFFF000U}) {
    const std::string file =
        "RIFF" + u32(size) + plain.substr(8, 32) + u32(size) + plain.substr(44);
    EXPECT_EQ(decode(file), expected);
    EXPECT_EQ(decode_piped(file), expected);
    EXPECT_THAT(warnings, IsEmpty());
  }
}

TEST_F(AudioTest, OppositeChannelsDoNotCancel) {
  EXPECT_LT(distance(decode(encode(tone(rate, {1, -1}), wav16, rate, 2)), tone(rate)), 2e-4);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("opposite phase")));
  EXPECT_LT(distance(decode(encode(tone(rate, {0, 1}), wav16, rate, 2)), tone(rate, {0.5F})), 2e-4);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(AudioTest, NoSamplesOrOneAreValidButNoBytesAreNot) {
  const std::string empty = encode({}, wav16, 44100);
  EXPECT_THAT(decode(empty), IsEmpty());
  EXPECT_THAT(decode("RIFF" + u32(48) + empty.substr(8) + "LIST" + u32(4) + "INFO"), IsEmpty());
  EXPECT_THAT(decode(encode({0.5F}, wav16)), ElementsAre(testing::FloatNear(0.5F, 1e-4F)));
  EXPECT_THAT(error(""), HasSubstr("is empty"));
}

TEST_F(AudioTest, AFileCutShortGivesItsStartAndAWarning) {
  const std::vector<float> whole = speech();
  for (const int format : {wav16, flac, vorbis, opus, mp3}) {
    const std::string file = encode(whole, format);
    const std::size_t count = decode(file.substr(0, file.size() * 2 / 3)).size();
    EXPECT_THAT(count, AllOf(testing::Gt(whole.size() / 3), testing::Lt(whole.size()))) << format;
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("cut short"))) << format;
  }
  EXPECT_THAT(error(encode(whole, wav16).substr(0, 44)), HasSubstr("cut short"));
}

TEST_F(AudioTest, DamageInTheMiddleIsReported) {
  for (const int format : {flac, vorbis, opus, mp3}) {
    std::string file = encode(speech(), format);
    file.replace(file.size() / 2, 2000, 2000, 'x');
    warnings.push_back(error(file));
    EXPECT_THAT(warnings, testing::Contains(HasSubstr("damaged"))) << format;
  }
  decode(encode(tone(rate), vorbis) + encode(tone(rate), opus));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("several Ogg streams")));
}

TEST_F(AudioTest, AnMp3WithoutALengthTagIsReadToItsEnd) {
  std::string file = encode(speech(), mp3);
  file.replace(file.find("Xing"), 4, "none");
  EXPECT_GE(decode("ID3\x03\0\0\0\0\0\x04"s + "...." + file).size(), speech().size());
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(AudioTest, BadInputIsNamed) {
  std::vector<float> samples = tone(rate);
  samples[24000] = NAN;
  EXPECT_THAT(error(encode(samples, SF_FORMAT_WAV | SF_FORMAT_FLOAT)),
              HasSubstr("not finite (nan) at 1.500 s"));
  EXPECT_THAT(error("\0\0\0\x20"s + "ftypM4A "), AllOf(HasSubstr("M4A"), HasSubstr("ffmpeg")));
  EXPECT_THAT(error("\x1A\x45\xDF\xA3...."), HasSubstr("WebM"));
  EXPECT_THAT(error("These are only words."), HasSubstr("not audio in a known format"));
  EXPECT_THAT(error(encode(tone(rate), wav16).substr(0, 30)), HasSubstr("damaged"));
  EXPECT_THAT(error_of([&] { AudioReader(folder / "absent.wav", rate); }),
              HasSubstr("absent.wav: No such file"));
}

TEST_F(AudioTest, SizesRatesAndCountsAreChecked) {
  const std::string plain = encode(tone(rate), wav16);
  const auto with = [&](std::size_t offset, const std::string& bytes) {
    return std::string(plain).replace(offset, bytes.size(), bytes);
  };
  constexpr std::size_t format_size = 16, channels = 22, sample_rate = 24, frame_size = 32;
  for (const std::uint32_t hertz : {1U, 2'000'000'000U}) {
    EXPECT_THAT(error(with(sample_rate, u32(hertz))), HasSubstr("must be from 1000 to 768000"));
  }
  for (const std::string& file :
       {with(sample_rate, u32(0)), with(sample_rate, u32(~0U)), with(channels, "\0\0"s),
        with(channels, "\xFF\xFF"), with(format_size, u32(~0U))}) {
    EXPECT_THAT(error(file), HasSubstr("damaged"));
  }
  EXPECT_EQ(decode(with(frame_size, "\1\0"s)), decode(plain));

  std::string chunks, tags;
  for (int i = 0; i < 5000; ++i) {
    chunks += "JUNK" + u32(0);
    tags += "ID3\3\0\0\0\0\0\0"s;
  }
  EXPECT_THAT(error(std::string(plain).insert(12, chunks)), HasSubstr("first 4096 chunks"));
  EXPECT_THAT(error(tags + plain), HasSubstr("4096 ID3 tags"));

  std::string boastful = encode(tone(rate), flac);
  boastful.replace(22, 4, u32(~0U));  // The count of samples.
  EXPECT_EQ(decode(boastful).size(), 2 * rate);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("holds 2.00 s of the")));
}

TEST_F(AudioTest, SamplesThatNoRecordingHasAreReported) {
  const auto reading = [](float sample) {
    std::vector<float> samples(44100);
    samples[22050] = sample;
    return error_of([&] { AudioReader(samples, 44100, rate).read_all(); });
  };
  EXPECT_THAT(reading(-INFINITY), HasSubstr("not finite (-inf) at 0.500 s"));
  EXPECT_THAT(reading(3e38F), HasSubstr("far too large (3e+38) at 0.500 s"));
  EXPECT_EQ(reading(32768), "no error");
}

TEST_F(AudioTest, ReadsBytesInMemory) {
  const std::string file = encode(tone(rate), flac);
  EXPECT_EQ(AudioReader::from_bytes(file, "upload", rate).read_all(), decode(file));
  EXPECT_THAT(error_of([] { AudioReader::from_bytes("", "upload", rate); }),
              HasSubstr("upload is empty"));
}

TEST_F(AudioTest, ReadsRawSamples) {
  const auto read = [&](const std::string& bytes, const PcmFormat& format) {
    write_file(folder / "raw", bytes);
    return AudioReader::from_pcm(folder / "raw", format, rate, reporter).read_all();
  };
  EXPECT_THAT(read(u32(0x80004000), {}), ElementsAre(0.5, -1));
  EXPECT_THAT(read(u32(0x3F000000) + u32(0), {PcmFormat::Encoding::f32, rate, 2}),
              ElementsAre(0.25));
  EXPECT_EQ(read(std::string(16000, '\0'), {.rate = 8000}).size(), rate);
  EXPECT_THAT(warnings, IsEmpty());
  EXPECT_EQ(read("abc", {}).size(), 1);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("inside a sample")));
  EXPECT_THAT(error_of([&] { read("", {.channels = 0}); }), HasSubstr("not 0"));
}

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
  pid_t child = 0;
  std::ifstream("/proc/thread-self/children") >> child;
  if (child <= 0) GTEST_SKIP() << "this kernel does not list a thread's children";
  kill(child, SIGINT);
  EXPECT_GE(audio.read_all().size(), 60 * rate);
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

TEST_F(AudioTest, RecordingsOfOneSpeechAgree) {
  const char* recordings = std::getenv("WARPLOOM_TEST_AUDIO");
  if (recordings == nullptr) GTEST_SKIP() << "WARPLOOM_TEST_AUDIO is not set";
  const auto read = [&](const char* name) {
    return AudioReader(fs::path(recordings) / name, rate, reporter).read_all();
  };
  EXPECT_EQ(read("jfk.wav").size(), 11 * rate);
  EXPECT_LT(distance(read("jfk.flac"), read("jfk.wav")), 0.01);
  EXPECT_LT(distance(read("jfk.mp3"), read("jfk.wav")), 0.1);
  EXPECT_THAT(warnings, IsEmpty());
}

}  // namespace
}  // namespace warploom::test
