// Video that ffmpeg makes, as a player would show it.

#include "warploom/video.h"

#include <fmt/format.h>

#include <cstdlib>

#include "base/files.h"
#include "support/environment.h"
#include "support/support.h"

namespace warploom::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

std::vector<VideoFrame> read_all(VideoReader& reader) {
  std::vector<VideoFrame> frames;
  while (std::optional<VideoFrame> frame = reader.read()) frames.push_back(*frame);
  return frames;
}

std::vector<double> times_of(const std::vector<VideoFrame>& frames) {
  std::vector<double> times(frames.size());
  std::ranges::transform(frames, times.begin(), &VideoFrame::time);
  return times;
}

std::vector<double> colour_at(const Image& image, int x, int y) {
  const auto pixel = image.pixels().subspan(3 * (y * image.width() + x), 3);
  return {pixel.begin(), pixel.end()};
}

auto is_colour(double red, double green, double blue, double tolerance = 3) {
  return Pointwise(DoubleNear(tolerance), std::vector{red, green, blue});
}

Image filled(int width, int height, std::uint8_t red) {
  Image image(width, height);
  const auto bytes = image.mutable_pixels();
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = i % 3 == 0 ? red : 60;
  return image;
}

class Video : public testing::Test {
 protected:
  void SetUp() override {
    if (!ffmpeg("-version >/dev/null")) GTEST_SKIP() << "ffmpeg is not installed";
  }

  bool ffmpeg(const std::string& arguments) const {
    const std::string line =
        fmt::format("cd '{}' && ffmpeg -loglevel error {}", folder.path().string(), arguments);
    return std::system(line.c_str()) == 0;  // NOLINT(bugprone-command-processor)
  }

  Image first_frame(const std::string& arguments, const std::string& name) const {
    EXPECT_TRUE(ffmpeg(arguments + " -frames:v 1 " + name));
    return VideoReader(folder / name).read().value().image;
  }

  const TemporaryFolder folder;
};

TEST_F(Video, WhatIsWrittenIsReadWithItsTimesAndColours) {
  const std::vector<double> times{0, 0.04, 0.05, 0.5, 0.54};
  VideoWriter writer(folder / "a: b.mp4");
  for (std::size_t i = 0; i < times.size(); ++i) writer.write({times[i], filled(33, 20, 50 * i)});
  EXPECT_THAT(error_of([&] { writer.write({1, Image(8, 8)}); }), HasSubstr("8x8"));
  EXPECT_FALSE(path_exists(folder / "a: b.mp4"));
  writer.finish();

  VideoReader reader(folder / "a: b.mp4");
  EXPECT_EQ(reader.expected_frames(), 5);
  const std::vector<VideoFrame> frames = read_all(reader);
  ASSERT_THAT(times_of(frames), Pointwise(DoubleNear(1e-4), times));
  EXPECT_EQ(frames[0].image.array().shape(), (Shape{20, 34, 3}));
  EXPECT_THAT(colour_at(frames[4].image, 9, 9), is_colour(200, 60, 60));
  reader.seek(frames[2].time);
  EXPECT_THAT(times_of(read_all(reader)),
              ElementsAre(frames[2].time, frames[3].time, frames[4].time));
}

TEST_F(Video, AnUnfinishedFileLeavesNothing) {
  VideoWriter(folder / "a.mp4").write({0, filled(16, 16, 0)});
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  VideoWriter lost(folder / "absent/a.mp4");
  EXPECT_THAT(error_of([&] {
                lost.write({0, filled(16, 16, 0)});
                lost.finish();
              }),
              HasSubstr("cannot write"));
}

TEST_F(Video, IsUprightWithSquarePixels) {
  const std::string left_red = "-f lavfi -i color=red:32x32,pad=64:32:0:0:blue ";
  EXPECT_EQ(first_frame(left_red + "-vf setsar=3/2", "wide.mp4").width(), 96);
  first_frame(left_red, "level.mp4");
  if (!ffmpeg("-display_rotation 90 -i level.mp4 -c copy turned.mp4 2>/dev/null")) {
    ASSERT_TRUE(ffmpeg("-i level.mp4 -c copy -metadata:s:v rotate=90 turned.mp4"));
  }
  const Image turned = VideoReader(folder / "turned.mp4").read().value().image;
  ASSERT_EQ(turned.array().shape(), (Shape{64, 32, 3}));
  EXPECT_THAT(colour_at(turned, 16, 56), is_colour(255, 0, 0));
}

TEST_F(Video, ColoursFollowTheFilesMatrixOrElseItsSize) {
  const auto colour = [&](const std::string& size, const std::string& scale,
                          const std::string& tags, const std::string& name) {
    const std::string source = "-f lavfi -i color=0x20C040:" + size + ",format=rgb24";
    const std::string filters = " -vf scale=" + scale + ",format=yuv420p" + tags + " -c:v ffv1";
    return colour_at(first_frame(source + filters, name), 5, 5);
  };
  const auto green = is_colour(0x20, 0xC0, 0x40);
  const std::string unnamed = ",setparams=colorspace=unknown";
  EXPECT_THAT(colour("32x32", "out_color_matrix=bt709", " -colorspace bt709", "a.mkv"), green);
  EXPECT_THAT(colour("32x32", "out_color_matrix=bt601", unnamed, "b.mkv"), green);
  EXPECT_THAT(colour("1280x16", "out_color_matrix=bt709", unnamed, "c.mkv"), green);
  EXPECT_THAT(colour("32x32", "out_range=pc", " -color_range pc", "d.mkv"), green);
}

TEST_F(Video, HdrIsMappedToTheUsualRange) {
  if (!ffmpeg("-filters | grep -q zscale")) GTEST_SKIP() << "ffmpeg lacks zscale";
  const Image image = first_frame(
      "-f lavfi -i color=0x207040:32x32,format=gbrp -vf zscale=tin=bt709:pin=bt709:t=smpte2084:"
      "p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv420p10le -color_trc smpte2084 -color_primaries "
      "bt2020 -colorspace bt2020nc -c:v ffv1",
      "hdr.mkv");
  EXPECT_THAT(colour_at(image, 5, 5), is_colour(0x20, 0x70, 0x40, 6));
}

TEST_F(Video, WhatIsNotVideoIsRefusedAndDamageIsReported) {
  const auto refusal = [&](const std::string& name) {
    return error_of([&] { VideoReader(folder / name).read(); });
  };
  write_file(folder / "text.mp4", "not a video");
  EXPECT_THAT(refusal("text.mp4"), HasSubstr("is not video in a known format"));
  ASSERT_TRUE(ffmpeg("-f lavfi -i sine=d=0.1 sound.mkv"));
  EXPECT_THAT(refusal("sound.mkv"), HasSubstr("has no video track"));

  ASSERT_TRUE(ffmpeg("-f lavfi -i testsrc2=64x64:d=1 -c:v ffv1 whole.mkv"));
  const std::string whole = read_text_file(folder / "whole.mkv");
  write_file(folder / "cut.mkv", whole.substr(0, whole.size() / 2));
  std::string warnings;
  VideoReader cut(folder / "cut.mkv", {.reporter = {[&](auto text) { warnings += text; }}});
  EXPECT_THAT(read_all(cut).size(), testing::AllOf(testing::Gt(5), testing::Lt(25)));
  EXPECT_THAT(warnings, HasSubstr("cut short"));

  Environment environment;
  environment.set("PATH", folder.path().c_str());
  EXPECT_THAT(refusal("whole.mkv"), HasSubstr("install ffmpeg"));
}

TEST(FrameFolder, IsInNumericOrderAndOfOneSize) {
  const TemporaryFolder folder;
  EXPECT_THAT(error_of([&] { VideoReader{folder.path()}; }), HasSubstr("holds no image"));
  for (const int i : {10, 9, 100}) write_image(folder / fmt::format("f{}.png", i), filled(4, 3, i));
  write_image(folder / "f9.overlay.png", filled(4, 3, 0));
  VideoReader reader(folder.path(), {.frame_rate = 4});
  const std::vector<VideoFrame> frames = read_all(reader);
  ASSERT_THAT(times_of(frames), ElementsAre(0, 0.25, 0.5));
  EXPECT_EQ(frames[0].image.pixels()[0], 9);
  EXPECT_EQ(frames[2].image.pixels()[0], 100);

  write_image(folder / "f200.png", filled(5, 3, 0));
  VideoReader mixed(folder.path());
  EXPECT_THAT(error_of([&] { read_all(mixed); }), HasSubstr("f200.png has 5x3 pixels"));
}

}  // namespace
}  // namespace warploom::test
