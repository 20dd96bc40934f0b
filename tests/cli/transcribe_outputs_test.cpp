// What `warploom transcribe` reads and writes, and the ways in which people ask for it.

#include <nlohmann/json.hpp>

#include "cli/program.h"
#include "support/speech.h"
#include "warploom/whisper_names.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

class TranscribeOutputs : public ProgramTest {
 protected:
  TranscribeOutputs() {
    create_folder(talks);
    for (const char* name : {"a.flac", "b.FLAC"}) fs::copy_file(sample, talks / name);
    for (const char* name : {"notes.txt", "._a.flac"}) write_file(talks / name, "No sound.");
  }

  Arguments transcribe(Arguments more) const {
    more.insert(more.begin(), {"transcribe", "--model", model, "--device=cpu", "--temperature=0"});
    return more;
  }

  std::string model = whisper_fixture();
  const std::string sample = source_path("samples/hello.flac");
  const fs::path talks = folder / "talks", results = out;
};

TEST_F(TranscribeOutputs, AFolderGivesEachFormatOfEachRecording) {
  succeed(transcribe({talks, "--format", "SRT,txt", "--max-line-width=30", "--output-dir", out}));
  EXPECT_EQ(std::distance(fs::directory_iterator(results), {}), 4);
  EXPECT_EQ(read_text_file(results / "b.srt"),
            succeed(transcribe({sample, "--format=srt", "--max-line-width=30"})));
  EXPECT_THAT(refuse(transcribe({results})), HasSubstr("holds no audio or video file"));
}

TEST_F(TranscribeOutputs, RecordingsInAnInnerFolderAreNotLeftOutInSilence) {
  EXPECT_THAT(refuse(transcribe({folder.path()})),
              HasSubstr("leaving out the folder " + talks.string()));
  fs::copy_file(sample, folder / "call.gsm");
  const Outcome both = warploom(transcribe({folder.path(), talks, "--output-dir", out}));
  EXPECT_THAT(both.err, AllOf(HasSubstr("call.txt"), HasSubstr("b.txt"),
                              testing::Not(HasSubstr("leaving out"))));
}

TEST_F(TranscribeOutputs, AFileThatExistsIsKeptUnlessItIsToBeOverwritten) {
  create_folder(results);
  write_file(results / "b.srt", "Edited.");
  const auto with = [&](const char* flag) {
    return transcribe({talks, "--format=srt", "--output-dir", out, flag});
  };
  const std::string real = std::exchange(model, folder / "absent");
  EXPECT_THAT(refuse(with("-q")), AllOf(HasSubstr("b.srt exists"), HasSubstr("--overwrite")));
  EXPECT_THAT(refuse(transcribe({sample, "-o", results / "b.srt"})), HasSubstr("b.srt exists"));
  EXPECT_THAT(refuse(transcribe({talks / "a.flac", "-o", talks / "a.flac", "--overwrite"})),
              HasSubstr("its own recording"));
  model = real;
  succeed(with("--skip-existing"));
  EXPECT_EQ(read_text_file(results / "b.srt"), "Edited.");
  succeed(with("--overwrite"));
  EXPECT_EQ(read_text_file(results / "b.srt"), read_text_file(results / "a.srt"));
  model = folder / "absent";
  succeed(with("--skip-existing"));
}

TEST_F(TranscribeOutputs, AnOutputsNameGivesItsFormat) {
  EXPECT_EQ(succeed(transcribe({sample, "-o", results / "talk.vtt"})), "");
  EXPECT_THAT(read_text_file(results / "talk.vtt"), StartsWith("WEBVTT"));
  succeed(transcribe({sample, "-o", results, "-f", "all"}));
  const json saved = json::parse(read_text_file(results / "hello.json"));
  EXPECT_TRUE(saved["segments"].at(0).contains("words")) << "subtitles turn them on";
  EXPECT_THAT(refuse(transcribe({talks, "-o", results / "x.srt"})), HasSubstr("--output-dir"));
}

TEST_F(TranscribeOutputs, TimesMayBeWrittenAsOnAClock) {
  EXPECT_EQ(succeed(transcribe({sample, "-f", "json", "--start=0:01", "--end=00:00:02,500"})),
            succeed(transcribe({sample, "-f", "json", "--start=1", "--end=2.5"})));
  for (const char* time : {"1:75", "1:", ":5", "1:2:3:4", "0:0x"}) {
    EXPECT_THAT(refuse(transcribe({sample, "--start", time}), 2), HasSubstr("not a time"));
  }
}

TEST_F(TranscribeOutputs, ATrackOrChannelThatIsAbsentIsNamed) {
  EXPECT_THAT(refuse(transcribe({sample, "--track=1"})), HasSubstr("no sound track 1"));
  EXPECT_THAT(refuse(transcribe({sample, "--channel=1"})), HasSubstr("no channel 1"));
}

TEST_F(TranscribeOutputs, ATypoGetsASuggestion) {
  EXPECT_THAT(refuse({"trasncribe", sample}, 2), HasSubstr("did you mean transcribe?"));
  for (const auto& [typed, meant] : {std::pair("--langauge", "--language?"),
                                     {"--output_dir=x", "--output-dir?"},
                                     {"-model", "--model?"},
                                     {"--beam", "--beam-size?"}}) {
    EXPECT_THAT(refuse({"transcribe", typed, "x"}, 2), HasSubstr(meant));
  }
  EXPECT_THAT(refuse({"transcribe", "--zebra"}, 2), testing::Not(HasSubstr("did you mean")));
}

TEST_F(TranscribeOutputs, AModelMayHaveItsShortName) {
  EXPECT_EQ(whisper_model_id("small.en"), "openai/whisper-small.en");
  EXPECT_EQ(whisper_model_id("turbo"), "openai/whisper-large-v3-turbo");
  EXPECT_EQ(whisper_model_id("./base"), "./base");
  environment.set("HF_HUB_OFFLINE", "1");
  environment.set("HF_HUB_CACHE", out.c_str());
  model = "base";
  EXPECT_THAT(refuse(transcribe({sample})), HasSubstr("openai/whisper-base"));
}

}  // namespace
}  // namespace warploom::test
