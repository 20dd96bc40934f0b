#include "models/sam3/association.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "models/common/loading.h"

namespace warploom::sam3 {
namespace {

float iou_within_phrase(const Sighting& a, const Sighting& b) {
  return a.phrase == b.phrase ? a.silhouette.iou(b.silhouette) : 0;
}

void sort_best_first(std::vector<std::size_t>& indices, std::span<const Sighting> detections) {
  std::ranges::stable_sort(indices, std::greater(),
                           [&](std::size_t i) { return detections[i].score; });
}

void update_credit(const TrackingRules& rules, const Association& association, std::size_t index,
                   bool is_absent, Record& record) {
  const bool is_matched = std::ranges::any_of(association.matches, [&](const auto& objects) {
    return std::ranges::count(objects, index) != 0;
  });
  if (is_matched) record.credit = std::min(record.credit + 1, rules.most_credit);
  const bool is_unconfirmed = !is_absent && !association.confirmed[index];
  if (is_unconfirmed) ++record.unconfirmed;
  if (is_unconfirmed || (is_absent && rules.charges_absence))
    record.credit = std::max(record.credit - 1, rules.least_credit);
}

/// Of two objects in one place, the one that was hidden more recently is the likelier to be wrong.
void settle_overlaps(const TrackingRules& rules, std::int64_t now,
                     std::span<const Sighting> objects, std::span<Record* const> records) {
  constexpr std::int64_t never = -1, always = std::numeric_limits<std::int64_t>::max();
  std::vector<std::int64_t> hidden;
  for (const Record* record : records)
    hidden.push_back(record->last_hidden.value_or(record->is_removed ? always : never));
  for (std::size_t i = 0; i < objects.size(); ++i) {
    bool& gives_way = records[i]->gives_way;
    gives_way = false;
    for (std::size_t j = 0; j < objects.size() && !gives_way; ++j) {
      gives_way = hidden[j] != never && hidden[i] > hidden[j] &&
                  iou_within_phrase(objects[i], objects[j]) >= rules.occlusion_iou;
    }
    records[i]->last_hidden = gives_way || objects[i].silhouette.area() == 0 ? now : hidden[i];
  }
}

}  // namespace

TrackingRules::TrackingRules(const Config& config) {
  const auto share = [&](std::string_view key, double fallback) {
    return static_cast<float>(config.number(key, fallback));
  };
  detection_score = share("score_threshold_detection", 0.5);
  new_object_score = share("new_det_thresh", 0.7);
  max_objects = read_size(config, "max_num_objects", 10000);
  hole_area = config.integer("fill_hole_area", 16);
  duplicate_iou = share("det_nms_thresh", 0.1);
  match_iou = share("assoc_iou_thresh", 0.1);
  confirm_iou = share("trk_assoc_iou_thresh", 0.5);
  occlusion_iou = share("suppress_overlapping_based_on_recent_occlusion_threshold", 0.7);
  youth = config.integer("hotstart_delay", 15);
  refuse_if(youth < 0 || youth > 1024, config, "hotstart_delay");
  unconfirmed_limit = config.integer("hotstart_unmatch_thresh", 8);
  doubled_limit = config.integer("hotstart_dup_thresh", 8);
  first_credit = config.integer("init_trk_keep_alive", 30);
  most_credit = config.integer("max_trk_keep_alive", 30);
  least_credit = config.integer("min_trk_keep_alive", -1);
  hides_without_credit = !config.boolean("suppress_unmatched_only_within_hotstart", true);
  charges_absence = config.boolean("decrease_trk_keep_alive_for_empty_masklets", false);
  anchor_period = config.integer("recondition_every_nth_frame", 16);
  sure_score = share("high_conf_thresh", 0.8);
  close_iou = share("high_iou_thresh", 0.8);
  anchors_own_mask = config.boolean("recondition_on_trk_masks", true);
}

std::vector<std::size_t> without_duplicates(std::span<const Sighting> detections, float max_iou) {
  std::vector<std::size_t> order(detections.size()), kept;
  std::iota(order.begin(), order.end(), 0);
  if (max_iou <= 0) return order;
  sort_best_first(order, detections);
  for (const std::size_t i : order) {
    const auto doubles = [&](std::size_t j) {
      return iou_within_phrase(detections[i], detections[j]) > max_iou;
    };
    if (std::ranges::none_of(kept, doubles)) kept.push_back(i);
  }
  std::ranges::sort(kept);
  return kept;
}

Association::Association(const TrackingRules& rules, std::span<const Sighting> detections,
                         std::span<const Sighting> objects)
    : matches(detections.size()), confirmed(objects.size()), anchor(objects.size()) {
  for (std::size_t d = 0; d < detections.size(); ++d) {
    float best_iou = -1;
    std::size_t best = 0;
    for (std::size_t i = 0; i < objects.size(); ++i) {
      const float iou = iou_within_phrase(detections[d], objects[i]);
      if (iou >= rules.match_iou) matches[d].push_back(i);
      if (iou >= rules.confirm_iou) confirmed[i] = true;
      if (iou > best_iou) std::tie(best_iou, best) = std::pair(iou, i);
    }
    // While nothing is followed, every detection starts an object.
    const float score = detections[d].score;
    if (objects.empty() || (matches[d].empty() && score >= rules.new_object_score)) {
      new_objects.push_back(d);
    } else if (score >= rules.sure_score && best_iou >= rules.close_iou) {
      anchor[best] = d;
    }
  }
  const std::int64_t room = std::max<std::int64_t>(rules.max_objects - std::ssize(objects), 0);
  if (std::ssize(new_objects) <= room) return;
  sort_best_first(new_objects, detections);
  new_objects.resize(room);
}

void judge(const TrackingRules& rules, std::int64_t now, const Association& association,
           std::span<const Sighting> objects, std::span<Record* const> records) {
  const auto is_on_trial = [&](const Record& record) {
    return rules.holds_back && now - record.first_frame < rules.youth;
  };
  for (std::size_t i = 0; i < records.size(); ++i) {
    Record& record = *records[i];
    update_credit(rules, association, i, objects[i].silhouette.area() == 0, record);
    const bool is_doubted = rules.holds_back && record.unconfirmed > 0;
    record.is_removed =
        is_doubted && is_on_trial(record) && record.unconfirmed >= rules.unconfirmed_limit;
    record.is_hidden = is_doubted && rules.hides_without_credit && record.credit <= 0;
  }
  // The objects are in order of age.
  for (const std::vector<std::size_t>& matched : association.matches) {
    for (std::size_t i = 1; i < matched.size(); ++i) {
      Record& record = *records[matched[i]];
      if (is_on_trial(record) && ++record.doubled[records[matched[0]]->id] >= rules.doubled_limit)
        record.is_removed = true;
    }
  }
  if (rules.occlusion_iou > 0) settle_overlaps(rules, now, objects, records);
}

}  // namespace warploom::sam3
