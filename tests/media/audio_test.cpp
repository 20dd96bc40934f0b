#include <cstdlib>

#include "media/audio_fixture.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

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
}

TEST_F(AudioTest, JoinedFilesAreReadWhole) {
  for (const auto& [first, second] :
       {std::pair(vorbis, vorbis), {vorbis, opus}, {flac, flac}, {wav16, wav16}}) {
    SCOPED_TRACE(fmt::format("formats {:#x} and {:#x}", first, second));
    const std::string a = encode(tone(rate), first);
    const std::string b = encode(tone(48000, {1, 1}, 700), second, 48000, 2);
    std::vector<float> expected;
    for (const std::string& part : {a, a, b, a}) {
      std::ranges::copy(decode(part), std::back_inserter(expected));
    }
    const std::string joined = fmt::format("{0}{0}{1}{0}", a, b);
    EXPECT_EQ(decode(joined), expected);
    EXPECT_EQ(decode_piped(joined), expected);
    EXPECT_THAT(warnings, IsEmpty());
  }
  const std::vector<float> samples =
      decode(encode(tone(rate), mp3) + encode(tone(44100, {1, 1}), mp3, 44100, 2));
  EXPECT_NEAR(static_cast<double>(samples.size()), 4 * rate, 0.2 * rate);
}

TEST_F(AudioTest, AnOggLinkThatIsCutShortDoesNotHideTheNext) {
  const std::string first = encode(speech(), vorbis), second = encode(tone(rate), opus);
  const std::vector<float> ending = decode(second);
  const std::vector<float> samples = decode(first.substr(0, first.size() * 2 / 3) + second);
  ASSERT_GT(samples.size(), ending.size());
  EXPECT_EQ(std::vector(samples.end() - std::ssize(ending), samples.end()), ending);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cut short")));
}

TEST_F(AudioTest, AWavHeaderThatIsOutOfDateHidesNoSound) {
  const std::string plain = encode(tone(rate), wav16);
  EXPECT_EQ(decode("RIFF" + u32(1036) + plain.substr(8, 32) + u32(1000) + plain.substr(44)),
            decode(plain));
}

TEST_F(AudioTest, AChannelCanBePicked) {
  const std::string file = encode(tone(rate, {0.25F, 1}), wav16, rate, 2);
  EXPECT_LT(distance(decode(file, {.channel = 1}), tone(rate)), 2e-4);
  EXPECT_THAT(error_of([&] { decode(file, {.channel = 2}); }), HasSubstr("no channel 2: it has 2"));
  EXPECT_THAT(error_of([&] { decode(file, {.track = 1}); }), HasSubstr("only track 0"));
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
  for (const std::string& file : {"\0\0\0\x20"s + "ftypM4A ", "\x1A\x45\xDF\xA3...."s}) {
    EXPECT_THAT(error(file), AllOf(HasSubstr("测试"), HasSubstr("damaged")));
  }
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
