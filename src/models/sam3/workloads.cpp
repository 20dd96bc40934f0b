#include "models/sam3/workloads.h"

#include <random>

#include "models/sam3/session.h"

namespace warploom::sam3 {
namespace {

constexpr int masks_for_each_phrase = 20;

Image noise(int width, int height) {
  Image image(width, height);
  std::minstd_rand random;
  for (std::uint8_t& byte : image.mutable_pixels()) byte = static_cast<std::uint8_t>(random() >> 8);
  return image;
}

struct Bench {
  Bench(Network network, const Device& device, Precision precision, int phrases)
      : engine(std::move(network), device, precision), prompts(phrases) {
    std::minstd_rand random;
    for (Concept& prompt : prompts) {
      prompt.ids.resize(std::min<std::int64_t>(5, engine.stages.text_tokens()));
      for (std::int32_t& id : prompt.ids) {
        id = static_cast<std::int32_t>(random() % engine.stages.config().text.vocabulary);
      }
    }
  }

  /// After the first call the pixels are on the device, as a peer's would be.
  void trunk() {
    if (features.width == 0) return session.encode(image, features);
    session.last_run("trunk").run();
  }

  void image_to_masks() {
    session.encode(image, features);
    session.detect(features, prompts, {.threshold = 0, .max_objects = masks_for_each_phrase});
  }

  void click() {
    session.select(features, {.points = {{side / 2.0, side / 3.0}}}, {.multimask = true});
  }

  Engine engine;
  Session session{engine};
  Features features;
  std::vector<Concept> prompts;
  int side = static_cast<int>(engine.stages.image_side());
  Image image = noise(side, side), photo = noise(1920, 1080);
};

/// One graph again, on the inputs that it last had.
Workload again(const std::shared_ptr<Bench>& bench, const std::string& stage) {
  return {.name = stage,
          .run = [=] { bench->session.last_run(stage).run(); },
          .profile = [=](int runs) { return bench->session.last_run(stage).profile(runs); }};
}

}  // namespace

std::vector<Workload> workloads(Network network, const Device& device, Precision precision,
                                int phrases) {
  const bool has_tracker = network.scopes().tracker.has_value();
  const auto bench = std::make_shared<Bench>(std::move(network), device, precision, phrases);
  std::vector<Workload> list = {
      {"trunk", [=] { bench->trunk(); }, again(bench, "trunk").profile},
      {"resize", [=] { resize(bench->photo, bench->side, bench->side, ResizeFilter::bilinear); }},
      {"image_to_masks", [=] { bench->image_to_masks(); }}};
  for (const char* stage : {"neck", "detect", "pixels", "masks"})
    list.push_back(again(bench, stage));
  if (!has_tracker) return list;
  list.push_back({"click_to_masks", [=] { bench->click(); }});
  for (const char* stage : {"tracker_neck", "select"}) list.push_back(again(bench, stage));
  return list;
}

}  // namespace warploom::sam3
