#pragma once

// Sounds, and the files that hold them.

#include <sndfile.h>
#include <sys/stat.h>

#include <cmath>
#include <future>
#include <numbers>

#include "base/fail.h"
#include "base/files.h"
#include "support/support.h"
#include "warploom/audio.h"

namespace warploom::test {

constexpr int rate = 16000;
constexpr int wav16 = SF_FORMAT_WAV | SF_FORMAT_PCM_16;
constexpr int flac = SF_FORMAT_FLAC | SF_FORMAT_PCM_16;
constexpr int vorbis = SF_FORMAT_OGG | SF_FORMAT_VORBIS;
constexpr int opus = SF_FORMAT_OGG | SF_FORMAT_OPUS;
constexpr int mp3 = SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III;

/// Two seconds of a tone that swells and fades, in one channel for each gain.
inline std::vector<float> tone(int tone_rate, const std::vector<float>& gains = {1},
                               double hertz = 440) {
  std::vector<float> samples;
  for (int i = 0; i < 2 * tone_rate; ++i) {
    const double angle = std::numbers::pi * i / tone_rate;
    const double value = 0.5 * std::sin(angle / 2) * std::sin(2 * angle * hertz);
    for (const float gain : gains) samples.push_back(static_cast<float>(gain * value));
  }
  return samples;
}

inline std::vector<float> speech() {
  return AudioReader(source_path("samples/hello.flac"), rate).read_all();
}

inline double distance(const std::vector<float>& actual, const std::vector<float>& expected) {
  return relative_error(Array({std::ssize(actual)}, actual),
                        Array({std::ssize(expected)}, expected));
}

inline std::string u32(std::uint32_t value) {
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

  std::vector<float> decode(const std::string& contents, const AudioOptions& options = {}) {
    write_file(folder / "测试 é", contents);
    warnings.clear();
    return AudioReader(folder / "测试 é", rate, reporter, options).read_all();
  }

  std::vector<float> decode_piped(const std::string& contents) {
    std::filesystem::remove(folder / "pipe");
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

}  // namespace warploom::test
