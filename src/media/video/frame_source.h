#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "warploom/video.h"

namespace warploom::media {

/// What is behind a VideoReader.
class FrameSource {
 public:
  virtual ~FrameSource() = default;
  virtual std::optional<VideoFrame> read() = 0;
  virtual void seek(double time) = 0;
  virtual std::int64_t expected_frames() const = 0;
};

std::unique_ptr<FrameSource> open_video_file(const std::filesystem::path& path, Reporter reporter);

/// The arguments by which ffmpeg neither repeats nor drops frames, and counts time in `ticks` to
/// the second.
std::vector<std::string> keeping_times(int ticks);

/// Whether what ffmpeg prints for a request such as {"-filters"} has this word.
bool ffmpeg_lists(const std::vector<std::string>& request, std::string_view word);

}  // namespace warploom::media
