#pragma once

// What `warploom segment` reads and writes for a video.

#include <filesystem>
#include <string>

#include "base/files.h"
#include "cli/console.h"
#include "warploom/video_tracking.h"

namespace warploom::cli {

/// The file of --prompts: [{id, frame, points, negative_points, box, mask}].
std::vector<VideoPrompt> read_video_prompts(const std::filesystem::path& path);

class TrackPaths {
 public:
  TrackPaths(const std::filesystem::path& folder, const std::filesystem::path& video);

  std::string lines() const { return stem_ + ".jsonl"; }
  std::string masks() const { return stem_ + ".masks"; }
  std::string overlay() const { return stem_ + ".overlay.mp4"; }

  /// Throws if files of these names are not those of an earlier run.
  void protect_others() const;

 private:
  std::string stem_;
};

/// Replaces all the results of an earlier run, as the first frame comes.
class TrackFiles {
 public:
  TrackFiles(TrackPaths paths, Console& console) : paths_(std::move(paths)), console_(console) {}

  void write(const TrackedFrame& frame, const std::string& json);
  void finish();

 private:
  void start();

  TrackPaths paths_;
  Console& console_;
  std::optional<File> lines_;
  std::optional<VideoWriter> overlay_;
};

}  // namespace warploom::cli
