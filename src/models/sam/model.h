#pragma once

// The pipeline that SAM 2 and SAM 3 share: encoding an image, selecting an object in it, and
// following that through video.

#include "models/sam/mask_decoder.h"
#include "models/sam/runner.h"
#include "warploom/segmenter.h"

namespace warploom::sam {

/// Keeps what is slow to set up for the next caller. Thread-safe.
template <typename T>
class Pool {
 public:
  std::unique_ptr<T> take() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return std::make_unique<T>();
    std::unique_ptr<T> item = std::move(idle_.back());
    idle_.pop_back();
    return item;
  }

  void keep(std::unique_ptr<T> item) {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < most_idle) idle_.push_back(std::move(item));
  }

 private:
  static constexpr std::size_t most_idle = 4;

  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_;
};

class VideoStages;

/// Thread-safe. It must be owned by a shared pointer.
class Model : public Segmenter, public std::enable_shared_from_this<Model> {
 public:
  EncodedImage encode(const Image& image) const final;
  std::vector<SegmentedObject> select(const EncodedImage& image, const ObjectPrompt& prompt,
                                      const SelectOptions& options) const final;
  std::unique_ptr<Tracker> tracker(const TrackerOptions& options) const final;

  // The same with a runner of the caller's, so that a benchmark can look into it.
  EncodedImage encode(Runner& runner, const Image& image) const;
  std::vector<SegmentedObject> select(Runner& runner, const EncodedImage& image,
                                      const ObjectPrompt& prompt,
                                      const SelectOptions& options) const;
  virtual std::unique_ptr<Tracker> tracker_on(std::shared_ptr<Runner> runner,
                                              const TrackerOptions& options) const;

  /// Throws for an image of another model's.
  Features& features_of(const EncodedImage& image) const;

  /// Throws, with the remedy, if the checkpoint has none.
  virtual const Head& head() const = 0;

  /// Sees to it that `features` has the levels named "tracker", which the head takes.
  virtual void prepare_for_head(Runner& /*runner*/, Features& /*features*/) const {}

  /// Those levels, and a PointList, as the inputs of a stage.
  Pyramid head_inputs() const;
  static Clicks click_inputs();

  bool has_video() const { return head().body.contains("memory_attention.layer_norm.weight"); }

  /// Throws, with the remedy, if the checkpoint has no weights for video.
  VideoStages& video() const;

  const Device device;
  const CompileOptions compile_options;
  const MapPorts maps;
  const std::int64_t image_side;

 protected:
  /// `usual_anchors` is for MemoryConfig.
  Model(const Device& device, Precision precision, std::int64_t image_side, std::int64_t grid_side,
        std::int64_t usual_anchors);

  /// From pixels, as a grid of floats from 0 to 255, to "image." ports.
  virtual Graph trunk(const Tensor& pixels) const = 0;

  template <typename Work>
  auto with_runner(const Work& work) const {
    std::unique_ptr<Runner> runner = runners_.take();
    auto result = work(*runner);
    runners_.keep(std::move(runner));
    return result;
  }

 private:
  struct Encoded;

  Graph trunk_stage() const;
  Graph select_stage(bool has_mask, bool multimask) const;
  Graph selected_masks_stage(bool multimask) const;

  std::int64_t usual_anchors_;
  mutable Functions<> trunk_;
  mutable Functions<bool, bool> select_;
  mutable Functions<bool> selected_masks_;
  mutable Pool<Runner> runners_;
  mutable Pool<Features> spare_features_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<VideoStages> video_;
};

}  // namespace warploom::sam
