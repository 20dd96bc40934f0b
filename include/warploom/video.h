#pragma once

// Reading and writing video. Files need the ffmpeg program. See docs/guides/track.md.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "warploom/image.h"
#include "warploom/reporter.h"

namespace warploom {

namespace media {
class FrameSource;
}

struct VideoFrame {
  double time = 0;  ///< In seconds, on a player's clock.
  Image image;
};

struct VideoReadOptions {
  double frame_rate = 30;  ///< Of a folder of images.
  Reporter reporter;       ///< Hears of damage.
};

/// Every frame once, in RGB, as a player shows it: upright, with square pixels, at its own time.
class VideoReader {
 public:
  /// A video file, or a folder of images, in which 9.jpg comes before 10.jpg.
  explicit VideoReader(const std::filesystem::path& path, const VideoReadOptions& options = {});
  VideoReader(VideoReader&&) noexcept;
  VideoReader& operator=(VideoReader&&) noexcept;
  ~VideoReader();

  /// Nothing at the end.
  std::optional<VideoFrame> read();

  /// The next frame is the first at or after `time`. A file is decoded from its start again.
  void seek(double time);

  /// What the file leads one to expect, or 0.
  std::int64_t expected_frames() const;

 private:
  std::unique_ptr<media::FrameSource> source_;
};

/// Writes an MP4 file, which appears only when it is finished.
class VideoWriter {
 public:
  explicit VideoWriter(const std::filesystem::path& path);
  VideoWriter(VideoWriter&&) noexcept;
  VideoWriter& operator=(VideoWriter&&) noexcept;
  ~VideoWriter();

  /// Frames have one size, and times that rise. An odd side gains a pixel.
  void write(const VideoFrame& frame);
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace warploom
