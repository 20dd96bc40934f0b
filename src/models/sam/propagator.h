#pragma once

#include <span>

#include "models/sam/history.h"
#include "models/sam/model.h"
#include "models/sam/prompts.h"
#include "models/sam/video_stages.h"

namespace warploom::sam {

/// One object of a video, and what is known of it in the latest frame.
struct Masklet {
  bool in_view() const { return presence > 0; }

  History history;
  std::vector<float> logits;  ///< Of the mask decoder's size.
  std::vector<float> pointer;
  float presence = 0;  ///< The logit that it is in view.
};

/// What the latest frame adds to an object's history.
struct Lesson {
  Masklet* object;
  std::span<const float> logits;  ///< A square of the mask decoder's size, or of the image's.
  MaskUse use;
  bool in_view, is_anchor;
};

/// Runs the stages for one video, on many objects at once, and keeps the bank of their memories.
class Propagator {
 public:
  /// `length` is as in TrackerOptions. An object is expected to gather so many `anchors`.
  Propagator(std::shared_ptr<const Model> model, std::shared_ptr<Runner> runner,
             std::int64_t length, std::int64_t anchors);

  /// Throws unless it can follow the frames before it.
  void check_frame(const EncodedImage& frame) const;
  void advance(const EncodedImage& frame);

  /// The index of the latest frame; negative before the first.
  std::int64_t now() const { return now_; }
  Features& frame() const { return model_->features_of(frame_); }
  const Model& model() const { return *model_; }
  Runner& runner() const { return *runner_; }

  // Each of these predicts objects in the latest frame: from their histories; from a prompt and any
  // history; or as given by squares of logits that are -10 or 10.
  void follow(std::span<Masklet* const> objects);
  void click(Masklet& object, const ObjectPrompt& prompt);
  void adopt(std::span<Masklet* const> objects, std::span<const std::span<const float>> logits);

  void remember(std::vector<Lesson> lessons);
  void forget(Masklet& object) { object.history.clear(free_slots_); }

  /// The bits of masks at the size of the frames, from logits of the mask decoder's size.
  std::vector<Array> draw(std::span<const std::span<const float>> logits);

 private:
  /// The context of `follow`, with all but a PointList set.
  Context& recall(std::span<Masklet* const> objects, NamedSizes sizes, bool multimask);
  void remember_batch(std::span<const Lesson> lessons);
  void set_logits(Context& context, std::span<const std::span<const float>> logits);
  void predict(Context& context, std::span<Masklet* const> objects);
  void reserve_slots(std::size_t count);

  std::shared_ptr<const Model> model_;
  std::shared_ptr<Runner> runner_;
  VideoStages& stages_;
  const MemoryConfig& config_;
  std::int64_t reach_;         ///< Of the pointers.
  std::int64_t usual_frames_;  ///< Room for all of an object's memories, and its pointers.

  EncodedImage frame_;
  std::int64_t now_ = -1;
  Buffer bank_;
  std::int64_t slots_ = 0;
  std::vector<std::int32_t> free_slots_;
  std::vector<float> staging_;
};

}  // namespace warploom::sam
