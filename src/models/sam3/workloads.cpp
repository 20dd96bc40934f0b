#include "models/sam3/workloads.h"

#include <random>

#include "models/sam/workloads.h"
#include "models/sam3/phrase_tracker.h"

namespace warploom::sam3 {
namespace {

constexpr int masks_for_each_phrase = 20;

std::vector<Concept> random_phrases(const Stages& stages, int count) {
  std::vector<Concept> phrases(count);
  std::minstd_rand random;
  for (Concept& phrase : phrases) {
    phrase.ids.resize(std::min<std::int64_t>(5, stages.text_tokens()));
    for (std::int32_t& id : phrase.ids)
      id = static_cast<std::int32_t>(random() % stages.config().text.vocabulary);
  }
  return phrases;
}

/// Whatever the weights, each frame has so many detections, and so many objects are followed.
TrackingRules rules_for(const Config& config, int objects) {
  TrackingRules rules(config);
  rules.set_threshold(0);
  rules.max_objects = rules.max_detections = objects;
  rules.duplicate_iou = 1;
  return rules;
}

}  // namespace

std::vector<Workload> workloads(const std::shared_ptr<const Model>& model, int batch) {
  const auto bench = std::make_shared<Bench>(model);
  const std::vector<Concept> phrases = random_phrases(model->stages(), batch);
  const auto image_to_masks = [=] {
    bench->encoded = {};
    bench->encoded = model->encode(*bench->runner, bench->image);
    model->detect(*bench->runner, model->features_of(bench->encoded), phrases,
                  {.threshold = 0, .max_objects = masks_for_each_phrase});
  };
  std::vector<Workload> list = encoding_workloads(bench);
  list.push_back({"image_to_masks", image_to_masks});
  for (const char* stage : {"neck", "phrases", "detect", "pixels", "masks"})
    list.push_back(again(bench->runner, stage));
  if (!model->stages().network().scopes().tracker) return list;
  list.push_back(click_workload(bench));
  for (const char* stage : {"tracker_neck", "select"}) list.push_back(again(bench->runner, stage));

  const auto start = [=](std::shared_ptr<Runner> runner, const EncodedImage& frame) {
    std::unique_ptr<Tracker> tracker =
        make_phrase_tracker(model, std::move(runner), {phrases[0]},
                            rules_for(model->stages().config().source, batch), 0);
    tracker->push(frame);
    return tracker;
  };
  const std::vector<Workload> video = video_workloads(bench, start);
  list.insert(list.end(), video.begin(), video.end());
  return list;
}

}  // namespace warploom::sam3
