// Recordings of every shape, through the program.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "cli/program.h"
#include "support/speech.h"
#include "warploom/audio.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using nlohmann::json;
using testing::HasSubstr;

/// Of 16-bit mono at 16 kHz, with the lengths that are written to a pipe.
std::string wav_header() {
  return "RIFF\xFF\xFF\xFF\xFFWAVEfmt \x10\0\0\0\1\0\1\0\x80\x3E\0\0\0\x7D\0\0\2\0\x10\0"s +
         "data\xFF\xFF\xFF\xFF";
}

std::int64_t peak_kib_of(pid_t process) {
  const std::string status = read_text_file(fmt::format("/proc/{}/status", process));
  return std::stoll(status.substr(status.find("VmHWM:") + 6));
}

class Recordings : public ProgramTest {
 protected:
  Arguments transcribe(Arguments more) const {
    more.insert(more.begin(), {"transcribe", "--model", model, "--device=cpu", "--temperature=0"});
    return more;
  }

  std::string model = whisper_fixture();
  const std::string sample = source_path("samples/hello.flac");
};

TEST_F(Recordings, NoSoundIsAnEmptyResultAndNoBytesIsAnError) {
  for (const std::size_t frames : {0, 1, 32000}) {
    write_file(folder / "stdin", wav_header() + std::string(2 * frames, '\0'));
    const json result = json::parse(succeed(transcribe({"-", "--format=json"})));
    EXPECT_EQ(result.at("text"), "");
    EXPECT_EQ(result.at("segments"), json::array());
    EXPECT_EQ(result.at("duration"), frames / 16000);
  }
  write_file(folder / "stdin", "");
  EXPECT_THAT(refuse(transcribe({"-"})), HasSubstr("0 bytes"));
}

TEST_F(Recordings, AnOutputThatCannotBeWrittenIsRefusedBeforeTheModelIsOpened) {
  create_folder(out + "/hello.txt");
  model = folder / "absent";
  EXPECT_THAT(refuse(transcribe({sample, "--output-dir", out})),
              HasSubstr("hello.txt: Is a directory"));
}

TEST_F(Recordings, HoursFromAPipeGiveTextAsTheyGoAndTakeNoMoreMemory) {
  ASSERT_EQ(mkfifo((folder / "stdin").c_str(), 0600), 0);
  std::optional<File> pipe(std::in_place, folder / "stdin", O_RDWR);
  environment.set("ASAN_OPTIONS", "quarantine_size_mb=1");
  const pid_t child = start(transcribe({"-", "--format=vtt"}));
  // Now a write fails if the program has gone, and does not wait for ever.
  pipe = File(folder / "stdin", O_WRONLY);

  std::string speech;
  for (const float value : AudioReader(sample, 16000).read_all()) {
    const auto level = static_cast<std::int16_t>(value * 32767);
    speech += {static_cast<char>(level), static_cast<char>(level >> 8)};
  }
  const std::string minute(std::size_t{60} * 32000, '\0');
  const auto send = [&](int minutes) {
    pipe->write(speech);
    while (minutes-- > 0) pipe->write(minute);
  };
  pipe->write(wav_header());
  send(5);
  EXPECT_TRUE(eventually(
      [&] { return read_text_file(folder / "stdout").find("-->") != std::string::npos; }));
  const std::int64_t early = peak_kib_of(child);
  send(115);
  EXPECT_LT(peak_kib_of(child) - early, 20 << 10) << "two hours of floats are 440 MiB";
  send(0);
  pipe.reset();
  const Outcome outcome = finish(child);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("--> 02:00:"));
}

TEST_F(Recordings, EveryEncodingOfRealSpeechGivesTheSameWords) {
  const auto speech = speech_file("jfk.wav");
  if (!speech) GTEST_SKIP() << "WARPLOOM_TEST_AUDIO is not set";
  if (const auto reason = real_whisper_unavailable()) GTEST_SKIP() << *reason;
  const std::map<std::string, std::string> options = {
      {"u8.wav", "-c:a pcm_u8"},
      {"s24.wav", "-c:a pcm_s24le -ar 44100"},
      {"s32.wav", "-c:a pcm_s32le -ar 48000"},
      {"f32.wav", "-c:a pcm_f32le -ac 6"},
      {"mulaw.wav", "-c:a pcm_mulaw -ar 8000"},
      {"opposed.wav", "-af 'pan=stereo|c0=c0|c1=-1*c0'"},
      {"aac.m4a", ""},
      {"ogg.opus", ""},
      {"opus.webm", ""}};
  std::string line = fmt::format("ffmpeg -loglevel error -i '{}'", speech->string());
  Arguments arguments = {"--format=json", "--language=en", "--output-dir", out};
  for (const auto& [name, words] : options) {
    arguments.push_back(folder / name);
    line += fmt::format(" {} '{}'", words, arguments.back());
  }
  // NOLINTNEXTLINE(bugprone-command-processor)
  if (std::system(line.c_str()) != 0) GTEST_SKIP() << "ffmpeg is not installed";

  model = real_whisper;
  const Outcome outcome = warploom(transcribe(arguments));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("opposed.wav are in opposite phase"));
  for (const auto& [name, words] : options) {
    const json result =
        json::parse(read_text_file((fs::path(out) / name).replace_extension("json")));
    EXPECT_EQ(words_of(result.at("text")), jfk_words) << name;
    EXPECT_NEAR(result.at("duration").get<double>(), 11, 0.07) << name;
  }
}

}  // namespace
}  // namespace warploom::test
