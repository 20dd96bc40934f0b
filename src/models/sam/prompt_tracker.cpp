#include "models/sam/prompt_tracker.h"

#include <cmath>

#include "base/fail.h"
#include "models/sam/propagator.h"

namespace warploom::sam {
namespace {

struct Object : Masklet {
  std::vector<float> drawn;  ///< The mask that was given for the latest frame, if one was.
  Array bits;
};

std::vector<float> logits_of(const Image& mask, std::int64_t side) {
  const Image square = square_mask(mask, side);
  const auto rgb = square.pixels();
  std::vector<float> logits(side * side);
  for (std::size_t i = 0; i < logits.size(); ++i)
    logits[i] = rgb[3 * i] + rgb[3 * i + 1] + rgb[3 * i + 2] >= 3 * 128 ? 10 : -10;
  return logits;
}

/// A frame is remembered only when the next one comes, so until then it can be corrected.
class PromptTracker final : public Tracker {
 public:
  explicit PromptTracker(Propagator propagator) : propagator_(std::move(propagator)) {}

  std::optional<TrackedObjects> push(const EncodedImage& frame) override {
    propagator_.check_frame(frame);
    remember();
    propagator_.advance(frame);
    std::vector<Masklet*> masklets;
    std::vector<std::span<const float>> logits;
    masklets.reserve(objects_.size());
    logits.reserve(objects_.size());
    for (auto& [id, object] : objects_) masklets.push_back(&object);
    propagator_.follow(masklets);
    for (const auto& [id, object] : objects_) logits.emplace_back(object.logits);
    const std::vector<Array> bits = propagator_.draw(logits);
    for (std::size_t i = 0; auto& [id, object] : objects_) {
      object.bits = bits[i++];
      object.drawn = {};
    }
    return in_view();
  }

  TrackedObjects prompt(int id, const ObjectPrompt& prompt) override {
    if (propagator_.now() < 0) reject("a prompt is for the latest frame, so push one first");
    check_video_prompt(id, prompt, propagator_.frame().width, propagator_.frame().height);
    Object object = objects_.contains(id) ? objects_.at(id) : Object();
    if (prompt.mask) {
      object.drawn = logits_of(*prompt.mask, propagator_.model().image_side);
      propagator_.adopt(std::array<Masklet*, 1>{&object},
                        std::array{std::span<const float>(object.drawn)});
    } else {
      object.drawn = {};
      propagator_.click(object, prompt);
    }
    object.bits = propagator_.draw(std::array{std::span<const float>(object.logits)})[0];
    objects_[id] = std::move(object);
    has_prompts_ = true;
    return in_view();
  }

  void remove(int id) override {
    if (!objects_.contains(id)) reject("no object has the id {}", id);
    propagator_.forget(objects_.at(id));
    objects_.erase(id);
  }

 private:
  /// As in transformers, a prompt makes all the masks of its frame hard.
  void remember() {
    const MaskUse use = std::exchange(has_prompts_, false) ? hard_mask : soft_mask;
    std::vector<Lesson> lessons;
    lessons.reserve(objects_.size());
    for (auto& [id, object] : objects_) {
      lessons.push_back({&object, object.drawn.empty() ? object.logits : object.drawn, use,
                         object.in_view(), object.history.empty()});
    }
    propagator_.remember(std::move(lessons));
  }

  TrackedObjects in_view() const {
    TrackedObjects shown;
    for (const auto& [id, object] : objects_) {
      const BinaryMask mask(propagator_.frame().width, propagator_.frame().height, object.bits);
      const Box box = mask.bounds();
      if (box == Box()) continue;
      shown.push_back({{"object", 1 / (1 + std::exp(-object.presence)), box, mask}, id});
    }
    return shown;
  }

  Propagator propagator_;
  std::map<int, Object> objects_;
  bool has_prompts_ = false;
};

}  // namespace

std::unique_ptr<Tracker> make_prompt_tracker(std::shared_ptr<const Model> model,
                                             std::shared_ptr<Runner> runner, std::int64_t length) {
  return std::make_unique<PromptTracker>(
      Propagator(std::move(model), std::move(runner), length, 1));
}

}  // namespace warploom::sam
