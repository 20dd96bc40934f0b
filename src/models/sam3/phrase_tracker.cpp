#include "models/sam3/phrase_tracker.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <list>

#include "base/fail.h"
#include "base/parallel.h"
#include "models/sam/propagator.h"

namespace warploom::sam3 {
namespace {

using Floats = std::vector<float>;

/// A detection's logits above this are the mask that a tracker is given.
constexpr float given_level = 0.5F;

/// For the work on each mask.
constexpr std::size_t max_threads = 16;

struct Object : Masklet, Record {
  std::size_t phrase = 0;
  float score = 0;       ///< Of the detection that started it.
  float confidence = 0;  ///< That it is in the latest frame.
  Floats cleaned;        ///< Its logits there, as they are shown.
  Floats lesson;         ///< And as they are remembered.
  bool is_anchor = false;
};

/// An object in a frame that has not been given out yet.
struct Shown {
  int id;
  std::size_t phrase;
  float score, confidence;
  Array bits;
};

Floats two_levels(const Floats& logits, float low, float high) {
  Floats levels(logits.size());
  std::ranges::transform(logits, levels.begin(),
                         [&](float logit) { return logit >= given_level ? high : low; });
  return levels;
}

/// Within a phrase, a pixel goes to the object that is surest to be there.
void separate(std::vector<Shown>& frame) {
  std::ranges::stable_sort(frame, [](const Shown& a, const Shown& b) {
    return std::pair(a.phrase, -a.confidence) < std::pair(b.phrase, -b.confidence);
  });
  Array taken;
  for (std::size_t i = 0; i < frame.size(); ++i) {
    if (i == 0 || frame[i].phrase != frame[i - 1].phrase) {
      taken = frame[i].bits;
      continue;
    }
    claim_free_pixels(frame[i].bits.mutable_bytes(), taken.mutable_bytes());
  }
  std::ranges::sort(frame, {}, &Shown::id);
}

class PhraseTracker final : public Tracker {
 public:
  PhraseTracker(std::shared_ptr<const Model> model, Propagator propagator,
                std::vector<Concept> phrases, const TrackingRules& rules)
      : model_(std::move(model)),
        propagator_(std::move(propagator)),
        phrases_(std::move(phrases)),
        rules_(rules),
        side_(model_->head().mask_side()) {}

  std::optional<TrackedObjects> push(const EncodedImage& frame) override {
    propagator_.check_frame(frame);
    propagator_.advance(frame);
    detect();
    const std::vector<Sighting> tracked = follow();
    const Association association(rules_, sightings_, tracked);
    judge(rules_, propagator_.now(), association, tracked, pointers_to<Record>());
    correct(association);
    start_objects(association.new_objects);
    remember(!association.new_objects.empty());
    hold();
    if (rules_.holds_back && std::ssize(held_) < rules_.youth) return std::nullopt;
    return flush();
  }

  std::optional<TrackedObjects> flush() override {
    if (held_.empty()) return std::nullopt;
    std::vector<Shown> frame = std::move(held_.front());
    held_.pop_front();
    separate(frame);
    TrackedObjects objects;
    for (const Shown& shown : frame) {
      const BinaryMask mask(propagator_.frame().width, propagator_.frame().height, shown.bits);
      const Box box = mask.bounds();
      if (box != Box())
        objects.push_back({{phrases_[shown.phrase].label, shown.score, box, mask}, shown.id});
    }
    return objects;
  }

  TrackedObjects prompt(int /*id*/, const ObjectPrompt& /*prompt*/) override {
    reject("phrases find their own objects, and cannot join points, boxes or masks");
  }

  void remove(int id) override {
    const auto object = std::ranges::find(objects_, id, &Object::id);
    if (object == objects_.end()) reject("no object has the id {}", id);
    propagator_.forget(*object);
    objects_.erase(object);
    for (std::vector<Shown>& frame : held_)
      std::erase_if(frame, [&](const Shown& shown) { return shown.id == id; });
  }

 private:
  template <typename Part>
  std::vector<Part*> pointers_to() {
    std::vector<Part*> parts;
    for (Object& object : objects_) parts.push_back(&object);
    return parts;
  }

  void detect() {
    std::vector<Detection> all = model_->detect_logits(
        propagator_.runner(), propagator_.frame(), phrases_, knows_phrases_,
        {.threshold = rules_.detection_score, .max_objects = rules_.max_detections});
    knows_phrases_ = true;
    std::vector<Sighting> seen;
    seen.reserve(all.size());
    for (const Detection& each : all)
      seen.push_back({each.phrase, each.score, Silhouette(each.logits)});
    detections_.clear();
    sightings_.clear();
    for (const std::size_t i : without_duplicates(seen, rules_.duplicate_iou)) {
      detections_.push_back(std::move(all[i]));
      sightings_.push_back(std::move(seen[i]));
    }
  }

  std::vector<Sighting> follow() {
    propagator_.follow(pointers_to<Masklet>());
    const std::vector<Object*> objects = pointers_to<Object>();
    std::vector<Sighting> tracked(objects.size());
    for_each_in_parallel(objects.size(), max_threads, [&](std::size_t i) {
      Object& object = *objects[i];
      object.confidence = 1 / (1 + std::exp(-object.presence));
      object.cleaned = object.logits;
      remove_holes_and_specks(object.cleaned, side_, rules_.hole_area);
      tracked[i] = {object.phrase, object.score, Silhouette(object.cleaned)};
    });
    return tracked;
  }

  /// Decides what is shown and remembered of the objects that were followed into this frame.
  void correct(const Association& association) {
    const bool anchors = rules_.anchor_period > 0 && propagator_.now() % rules_.anchor_period == 0;
    for (std::size_t i = 0; Object & object : objects_) {
      if (object.gives_way) std::ranges::fill(object.cleaned, -10);
      object.lesson = object.cleaned;
      const std::optional<std::size_t> sure = association.anchor[i++];
      object.is_anchor = anchors && sure && object.presence > rules_.sure_score;
      if (!object.is_anchor) continue;
      object.cleaned = detections_[*sure].logits;
      if (!rules_.anchors_own_mask) object.lesson = two_levels(object.cleaned, 0, 1);
    }
    for (std::size_t phrase = 0; phrase < phrases_.size(); ++phrase) {
      std::vector<std::span<float>> masks;
      for (Object& object : objects_) {
        if (object.phrase == phrase) masks.emplace_back(object.lesson);
      }
      clear_outshone(masks);
    }
  }

  void start_objects(std::span<const std::size_t> indices) {
    std::list<Object> started(indices.size());
    std::vector<Masklet*> masklets;
    std::vector<std::span<const float>> masks;
    for (std::size_t i = 0; Object & object : started) {
      Detection& detection = detections_[indices[i++]];
      object.id = next_id_++;
      object.first_frame = propagator_.now();
      object.credit = rules_.first_credit;
      object.phrase = detection.phrase;
      object.score = object.confidence = detection.score;
      object.is_anchor = true;
      object.lesson = two_levels(detection.logits, -10, 10);
      object.cleaned = std::move(detection.logits);
      remove_holes_and_specks(object.cleaned, side_, rules_.hole_area);
      masklets.push_back(&object);
      masks.emplace_back(object.lesson);
    }
    propagator_.adopt(masklets, masks);
    objects_.splice(objects_.end(), started);
  }

  /// As in transformers, a new object makes the others remember their masks as they were predicted.
  void remember(bool has_new_objects) {
    std::vector<int> removed;
    std::vector<Lesson> lessons;
    for (Object& object : objects_) {
      if (object.is_removed) {
        removed.push_back(object.id);
      } else if (object.history.empty()) {
        lessons.push_back({&object, object.lesson, hard_mask, object.in_view(), true});
      } else if (has_new_objects && !object.is_anchor) {
        lessons.push_back({&object, object.logits, hard_mask, object.in_view(), false});
      } else {
        const bool in_view = std::ranges::any_of(object.lesson, [](float x) { return x > 0; });
        lessons.push_back({&object, object.lesson, settled_mask, in_view, object.is_anchor});
      }
    }
    for (const int id : removed) remove(id);
    propagator_.remember(std::move(lessons));
  }

  void hold() {
    std::vector<std::span<const float>> masks;
    for (const Object& object : objects_) masks.emplace_back(object.cleaned);
    const std::vector<Array> bits = propagator_.draw(masks);
    std::vector<Shown>& frame = held_.emplace_back();
    for (std::size_t i = 0; const Object& object : objects_) {
      if (!object.is_hidden)
        frame.push_back({object.id, object.phrase, object.score, object.confidence, bits[i]});
      ++i;
    }
  }

  std::shared_ptr<const Model> model_;
  Propagator propagator_;
  std::vector<Concept> phrases_;
  TrackingRules rules_;
  std::int64_t side_;
  bool knows_phrases_ = false;

  std::vector<Detection> detections_;  ///< In the latest frame.
  std::vector<Sighting> sightings_;    ///< Of those.
  std::list<Object> objects_;          ///< The oldest first.
  int next_id_ = 0;
  std::deque<std::vector<Shown>> held_;
};

}  // namespace

std::unique_ptr<Tracker> make_phrase_tracker(std::shared_ptr<const Model> model,
                                             std::shared_ptr<Runner> runner,
                                             std::vector<Concept> phrases,
                                             const TrackingRules& rules, std::int64_t length) {
  const std::int64_t anchors = std::max<std::int64_t>(model->video().network.config.anchors, 1);
  if (model->stages().config().neck.scales.front() != 4)
    fail(ErrorKind::unsupported, "the detector's masks must be of the size of the tracker's");
  Propagator propagator(model, std::move(runner), length, anchors);
  return std::make_unique<PhraseTracker>(std::move(model), std::move(propagator),
                                         std::move(phrases), rules);
}

}  // namespace warploom::sam3
