#pragma once

// What tracking backwards needs, kept in temporary files so that memory does not grow.

#include <vector>

#include "base/files.h"
#include "warploom/segmentation.h"
#include "warploom/video.h"

namespace warploom::sam {

/// Records that are all pushed, and then popped from the last.
class ScratchStack {
 public:
  void push(std::string_view record);
  std::string pop();
  bool empty() const { return size_ == 0; }

 private:
  File file_ = File::scratch();
  std::int64_t size_ = 0;
};

/// The frames of a video from `last` down to the first. Stretches of it are decoded in turn, each
/// into a file of about `budget` bytes.
class ReversedVideo {
 public:
  /// `video` must be at its start.
  ReversedVideo(VideoReader& video, std::int64_t last, std::int64_t budget = 1 << 30);

  std::optional<TrackedFrame> read();

 private:
  void load_stretch();

  VideoReader& video_;
  std::int64_t next_, stretch_ = 1;
  std::vector<double> starts_;  ///< The times of the stretches.
  Shape shape_;
  ScratchStack frames_;
};

std::string pack_objects(const TrackedObjects& objects);
TrackedObjects unpack_objects(std::string_view record, int width, int height);

[[noreturn]] void reject_frame(std::int64_t frame, std::int64_t frames);

}  // namespace warploom::sam
