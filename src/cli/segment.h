#pragma once

// What `warploom segment` shares between images and video.

#include "cli/commands.h"
#include "warploom/video_tracking.h"

namespace warploom::cli {

/// Boxes and points are their coordinates, one after another.
struct SegmentArguments {
  std::vector<std::string> inputs;

  std::vector<std::string> phrases;
  std::vector<double> examples, negative_examples;
  DetectOptions detecting;

  std::vector<double> boxes, points, negative_points;
  std::string mask;
  SelectOptions selecting;

  bool as_video = false;
  std::int64_t frame = 0;
  std::string direction = "both", prompts_file;
  double frame_rate = VideoReadOptions().frame_rate;
  bool has_threshold = false;

  std::string format = "text";
  std::string output_dir;
  bool overwrite = false;
};

/// The flags as the library takes them. One of the lists is empty.
struct Prompts {
  explicit Prompts(const SegmentArguments& a);

  /// If not, what is wrong with them is wrong for every image.
  bool have_places() const { return concepts.empty() || !concepts[0].examples.empty(); }

  std::vector<ConceptPrompt> concepts;
  std::vector<ObjectPrompt> objects;
};

/// One line of the list that --format text gives.
std::string describe_object(std::size_t number, const SegmentedObject& object);

/// Tracks through each input in turn.
int segment_videos(const CommonArguments& common, const SegmentArguments& arguments,
                   Console& console);

}  // namespace warploom::cli
