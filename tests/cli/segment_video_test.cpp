// Tracking through the program.

#include "cli/program.h"
#include "support/mock_server.h"
#include "support/video.h"
#include "warploom/video.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

class SegmentVideo : public ProgramTest {
 protected:
  static Arguments segment(Arguments arguments, const std::string& model = "sam2") {
    arguments.insert(arguments.begin(),
                     {"segment", "--model", video_fixture(model), "--precision", "f32"});
    return arguments;
  }

  static bool has_ffmpeg() {
    return std::system("ffmpeg -version >/dev/null") == 0;  // NOLINT(bugprone-command-processor)
  }

  const std::string clip = video_fixture("clip");
};

TEST_F(SegmentVideo, AFolderOfFramesGivesALineForEach) {
  expect_tracked_as(
      succeed(segment({clip, "--prompts", video_fixture("prompts.json"), "--format=json"})),
      "sam2");
  expect_tracked_as(
      succeed(
          segment({clip, "--video", "--format=json", "--text", "shoe", "the red person"}, "sam3")),
      "phrases");
}

TEST_F(SegmentVideo, WritesLinesMasksAndAnOverlayAndReplacesOnlyItsOwn) {
  if (!has_ffmpeg()) GTEST_SKIP() << "ffmpeg is not installed";
  const std::string video = folder / "clip.mp4";
  VideoWriter writer(video);
  VideoReader frames(clip);
  for (const double time : {0.0, 0.1, 0.15, 0.7}) writer.write({time, frames.read().value().image});
  writer.finish();

  const fs::path results = out;
  const auto track = [&](const std::string& direction) {
    return segment({video, "--mask", video_fixture("mask.png"), "--frame=2", direction,
                    "--format=json", "--output-dir", out});
  };
  const std::string lines = succeed(track("--direction=both"));
  EXPECT_EQ(read_text_file(results / "clip.jsonl"), lines);
  EXPECT_THAT(lines, HasSubstr(R"({"frame":2,"time":0.15,"objects":[{"id":0,"label":"object")"));
  EXPECT_EQ(read_image(results / "clip.masks/000002-000.png").width(), 44);
  VideoReader overlay(results / "clip.overlay.mp4");
  for (const double time : {0.0, 0.1, 0.15, 0.7})
    EXPECT_NEAR(overlay.read().value().time, time, 1e-4);

  write_file(results / "clip.masks/000001-007.png", "earlier");
  write_file(results / "clip.masks/notes.png", "mine");
  succeed(track("--direction=forward"));
  EXPECT_FALSE(path_exists(results / "clip.masks/000001-007.png"));
  EXPECT_TRUE(path_exists(results / "clip.masks/notes.png"));
  write_file(results / "clip.jsonl", R"({"caption": "mine"})");
  EXPECT_THAT(refuse(track("--direction=both")), HasSubstr("--overwrite"));
}

TEST_F(SegmentVideo, MistakesAreNamed) {
  EXPECT_THAT(refuse(segment({clip, "--frame=30", "--point=1,1"})), HasSubstr("has 22 frames"));
  EXPECT_THAT(refuse(segment({"a.mp4", "b.png", "--point=1,1"}), 2), HasSubstr("either videos"));
  EXPECT_THAT(refuse(segment({"a.mp4", "--example=1,1,2,2"}), 2), HasSubstr("for images"));
  EXPECT_THAT(refuse(segment({"--text", "shoe", "a.mp4"})), HasSubstr("a.mp4"));
  write_file(folder / "p.json", R"([{"id": 0, "points": [1, 2]}])");
  EXPECT_THAT(refuse(segment({clip, "--prompts", folder / "p.json"})),
              HasSubstr("'points' of prompt 1"));
}

TEST_F(SegmentVideo, AMachineWithoutSam3HearsOfSam2) {
  const MockServer hub(status(401, {{"X-Error-Code", "GatedRepo"}}));
  environment.use_hub(hub.url(), folder / "hub");
  EXPECT_THAT(refuse({"segment", clip + "/0.png", "--point=1,1"}),
              AllOf(HasSubstr("is gated"), HasSubstr("facebook/sam2.1-hiera-tiny")));
}

}  // namespace
}  // namespace warploom::test
