#pragma once

// Following objects through a whole video. See docs/guides/track.md.

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "warploom/segmenter.h"
#include "warploom/video.h"

namespace warploom {

/// The first that tracking meets for an id starts that object, and the others correct it.
struct VideoPrompt {
  int id = 0;
  std::int64_t frame = 0;
  ObjectPrompt prompt;
};

/// Which way an object is followed from where it starts. For `both`, that is its earliest prompt.
enum class TrackDirection { both, forward, backward };

/// "both", "forward" or "backward".
TrackDirection parse_track_direction(std::string_view name);

/// There must be prompts or phrases, and not both.
struct TrackOptions {
  std::vector<VideoPrompt> prompts;

  std::vector<std::string> phrases;
  std::int64_t phrase_frame = 0;    ///< Where they start. In both directions they cover all frames.
  std::optional<double> threshold;  ///< As in TrackerOptions.
  int max_objects = 0;

  TrackDirection direction = TrackDirection::both;
  Reporter reporter;
};

/// Decodes and encodes the coming frames on other threads, while the caller's thread tracks.
class VideoTracking {
 public:
  VideoTracking(std::shared_ptr<const Segmenter> model, VideoReader video, TrackOptions options);
  VideoTracking(VideoTracking&&) noexcept;
  VideoTracking& operator=(VideoTracking&&) noexcept;
  ~VideoTracking();

  /// Every frame in turn, and then nothing. The first call does all the tracking that runs
  /// backwards. After an error, there are no more frames.
  std::optional<TrackedFrame> next();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace warploom
