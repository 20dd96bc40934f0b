// `warploom transcribe`.

#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/files.h"
#include "cli/program.h"
#include "support/speech.h"
#include "warploom/audio.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using test::Arguments;
using test::Outcome;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

class TranscribeCli : public test::ProgramTest {
 protected:
  const std::string model = test::whisper_fixture();
  const std::string sample = test::source_path("samples/hello.flac");
};

TEST_F(TranscribeCli, OneBadFileDoesNotStopTheOthers) {
  const std::string missing = folder / "missing.wav";
  const std::string errors =
      refuse({"transcribe", missing, sample, "--model", model, "--device", "cpu", "--temperature",
              "0,0.5", "--format", "vtt", "--output-dir", out});
  EXPECT_THAT(errors, AllOf(HasSubstr(missing), HasSubstr("1 of 2 files failed")));
  EXPECT_THAT(read_text_file(fs::path(out) / "hello.vtt"),
              AllOf(StartsWith("WEBVTT"), HasSubstr("-->")));
  EXPECT_EQ(std::distance(fs::directory_iterator(out), {}), 1);
  EXPECT_THAT(refuse({"transcribe", "a/x.wav", "b/x.mp3", "--output-dir", out}),
              HasSubstr("would both"));
}

TEST_F(TranscribeCli, AFileThatFailsWhileItIsTranscribedIsNamed) {
  const std::string path = folder / "loud.raw";
  write_file(path, std::string(64000, 'x'));  // As floats, about 2e34.
  EXPECT_THAT(refuse({"transcribe", path, "--pcm", "f32le", "--model", model, "--device", "cpu"}),
              AllOf(HasSubstr(path), HasSubstr("too large")));
}

TEST_F(TranscribeCli, FilesThatRunTogetherAreShownInOrder) {
  const auto files = [&](Arguments names) {
    names.insert(names.begin(), {"transcribe", "--model", model, "--device", "cpu", "--batch", "3",
                                 "--temperature", "0", "--format", "tsv"});
    return warploom(names);
  };
  fs::copy_file(sample, folder / "stdin");
  const std::string one = files({sample}).out;
  const Outcome outcome = files({sample, folder / "missing.wav", "-", sample});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out, one + one + one);
  EXPECT_THAT(outcome.err, HasSubstr("1 of 4 files failed"));
}

TEST_F(TranscribeCli, ALineOfJsonNamesItsFile) {
  const Outcome outcome = warploom({"transcribe", folder / "missing.wav", sample, "--model", model,
                                    "--device=cpu", "--temperature=0", "--format=json"});
  EXPECT_EQ(json::parse(outcome.out).at("file").get<std::string>(), sample);
}

TEST_F(TranscribeCli, TranscriptionOptionsApplyOrAreRefused) {
  const auto with = [&](Arguments more) {
    more.insert(more.begin(), {"transcribe", sample, "--model", model, "--device", "cpu"});
    return more;
  };
  const json result = json::parse(
      succeed(with({"--start", "1", "--duration", "1.5", "--vad", "off", "--hotwords", "a",
                    "--initial-prompt", "b", "--word-timestamps", "--format", "json"})));
  EXPECT_EQ(result.at("duration"), 2.5);
  EXPECT_GE(result.at("segments").at(0).at("words").at(0).at("start"), 1);
  EXPECT_THAT(succeed(with({"--format", "srt", "--max-line-width", "9", "--end", "2"})),
              HasSubstr("-->"));
  EXPECT_THAT(refuse(with({"--max-line-width", "9"})), HasSubstr("srt and vtt"));
  EXPECT_THAT(refuse(with({"--start", "3", "--end", "2"})), HasSubstr("range"));
  EXPECT_THAT(refuse(with({"--vad", folder / "absent.onnx"})), HasSubstr("absent.onnx"));
  EXPECT_THAT(refuse(with({"--live", "--batch", "2"})), HasSubstr("batched"));
  EXPECT_THAT(refuse(with({"--pcm-rate", "8000"}), 2), HasSubstr("--pcm"));
}

TEST_F(TranscribeCli, LiveAudioGivesALineForEachResult) {
  const std::vector<float> samples = AudioReader(sample, 16000).read_all();
  write_file(folder / "stdin",
             std::string_view(reinterpret_cast<const char*>(samples.data()), samples.size() * 4));
  std::istringstream lines(succeed({"transcribe", "-", "--live", "--pcm", "f32le", "--model", model,
                                    "--device", "cpu", "--format", "json"}));
  double clock = 0;
  for (std::string line; std::getline(lines, line);) {
    const json event = json::parse(line);
    EXPECT_GE(event.at("start"), clock);
    if (event.at("type") == "final") clock = event.at("end");
  }
  EXPECT_GT(clock, 1);
}

TEST_F(TranscribeCli, CtrlCEndsLiveAudioAndLosesNoText) {
  fs::remove(folder / "stdin");
  ASSERT_EQ(mkfifo((folder / "stdin").c_str(), 0600), 0);
  File recorder(folder / "stdin", O_RDWR);
  const pid_t child = start({"transcribe", "-", "--live", "--pcm=f32le", "--pause=20", "--model",
                             model, "--device=cpu", "--format=json"});
  // This is more than a pipe holds, so it returns only once the program is listening.
  const std::vector<float> samples = AudioReader(sample, 16000).read_all();
  recorder.write({reinterpret_cast<const char*>(samples.data()), samples.size() * 4});
  kill(child, SIGINT);
  const Outcome outcome = finish(child);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr(R"("type":"final")"));
}

TEST_F(TranscribeCli, AFileWithAHeaderIsNotTakenForRawSamples) {
  for (const char* flag : {"--live", "--pcm=s16le"}) {
    EXPECT_THAT(refuse({"transcribe", sample, flag, "--model", model, "--device=cpu"}),
                HasSubstr("not raw samples"));
  }
}

TEST_F(TranscribeCli, TranscribesWithoutAGenerationConfig) {
  for (const char* file : {"config.json", "model.safetensors", "tokenizer.json"}) {
    fs::copy_file(fs::path(model) / file, folder / file);
  }
  const json result =
      json::parse(succeed({"transcribe", sample, "--model", folder / "model.safetensors",
                           "--device", "cpu", "--language", "French", "--format", "json"}));
  EXPECT_EQ(result.at("language"), "fr");
  EXPECT_GT(result.at("duration").get<double>(), 1);
  EXPECT_FALSE(result.at("segments").empty());
}

TEST_F(TranscribeCli, TranscribesRealSpeech) {
  const auto speech = test::speech_file("jfk.flac");
  if (!speech) GTEST_SKIP() << "WARPLOOM_TEST_AUDIO is not set";
  if (const auto reason = test::real_whisper_unavailable()) GTEST_SKIP() << *reason;
  EXPECT_EQ(test::words_of(succeed({"transcribe", *speech, "--model", test::real_whisper})),
            test::jfk_words);
}

}  // namespace
}  // namespace warploom
