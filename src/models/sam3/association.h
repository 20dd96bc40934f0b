#pragma once

// How SAM 3 matches each frame's detections to the objects that it follows, and judges those.

#include <map>
#include <optional>

#include "models/sam3/mask_ops.h"
#include "warploom/config.h"

namespace warploom::sam3 {

struct TrackingRules {
  /// From the config.json of a Sam3VideoModel.
  explicit TrackingRules(const Config& config);

  /// What passes it also starts an object.
  void set_threshold(double score) {
    detection_score = new_object_score = static_cast<float>(score);
  }

  float detection_score = 0, new_object_score = 0;
  int max_detections = 0;  ///< For each phrase; 0 is all.
  std::int64_t max_objects = 0, hole_area = 0;

  float duplicate_iou = 0;  ///< Above it, the weaker of two detections is dropped.
  float match_iou = 0;      ///< From it on, a detection is no new object.
  float confirm_iou = 0;    ///< From it on, a detection confirms an object.
  float occlusion_iou = 0;  ///< From it on, the object that was hidden more recently gives way.

  // A young object is removed if it is unconfirmed, or doubles an older one, in so many frames.
  bool holds_back = false;
  std::int64_t youth = 0, unconfirmed_limit = 0, doubled_limit = 0;

  // Credit rises with each match and falls without. An object that has none may be hidden.
  std::int64_t first_credit = 0, most_credit = 0, least_credit = 0;
  bool hides_without_credit = false, charges_absence = false;

  // So often, a sure and close detection makes the frame an anchor of its object.
  std::int64_t anchor_period = 0;
  float sure_score = 0, close_iou = 0;
  bool anchors_own_mask = false;
};

/// A detection, or an object in the latest frame.
struct Sighting {
  std::size_t phrase = 0;
  float score = 0;
  Silhouette silhouette;
};

/// The indices, in order, of those that non-maximum suppression keeps within each phrase.
std::vector<std::size_t> without_duplicates(std::span<const Sighting> detections, float max_iou);

/// Everything is an index among the detections or the objects.
struct Association {
  Association(const TrackingRules& rules, std::span<const Sighting> detections,
              std::span<const Sighting> objects);

  std::vector<std::size_t> new_objects;            ///< Detections.
  std::vector<std::vector<std::size_t>> matches;   ///< The objects of each detection.
  std::vector<bool> confirmed;                     ///< For each object.
  std::vector<std::optional<std::size_t>> anchor;  ///< Each object's sure and close detection.
};

/// What has been seen of an object so far.
struct Record {
  int id = 0;
  std::int64_t first_frame = 0, credit = 0, unconfirmed = 0;
  std::map<int, std::int64_t> doubled;  ///< Frames, by the id of the older object.
  std::optional<std::int64_t> last_hidden;

  // The verdicts on the latest frame.
  bool is_removed = false, is_hidden = false, gives_way = false;
};

/// Brings the records up to the frame `now`.
void judge(const TrackingRules& rules, std::int64_t now, const Association& association,
           std::span<const Sighting> objects, std::span<Record* const> records);

}  // namespace warploom::sam3
