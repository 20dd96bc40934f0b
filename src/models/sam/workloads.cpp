#include "models/sam/workloads.h"

#include <random>

#include "base/parallel.h"
#include "models/sam/video_stages.h"

namespace warploom::sam {
namespace {

Image noise(std::int64_t width, std::int64_t height) {
  Image image(static_cast<int>(width), static_cast<int>(height));
  std::minstd_rand random;
  for (std::uint8_t& byte : image.mutable_pixels()) byte = static_cast<std::uint8_t>(random() >> 8);
  return image;
}

struct Tracking {
  std::shared_ptr<Runner> runner = std::make_shared<Runner>();
  std::unique_ptr<Tracker> tracker;
};

}  // namespace

Bench::Bench(std::shared_ptr<const Model> model)
    : model(std::move(model)),
      image(noise(this->model->image_side, this->model->image_side)),
      photo(noise(1920, 1080)) {}

Workload again(const std::shared_ptr<Runner>& runner, const std::string& stage) {
  return {.name = stage,
          .run = [=] { runner->last_run(stage).run(); },
          .profile = [=](int runs) { return runner->last_run(stage).profile(runs); }};
}

std::vector<Workload> encoding_workloads(const std::shared_ptr<Bench>& bench) {
  // After the first call the pixels are on the device, as a peer's would be.
  const auto trunk = [=] {
    if (bench->encoded.width > 0) return bench->runner->last_run("trunk").run();
    bench->encoded = bench->model->encode(*bench->runner, bench->image);
  };
  const int side = bench->image.width();
  return {{"trunk", trunk, again(bench->runner, "trunk").profile},
          {"resize", [=] { resize(bench->photo, side, side, ResizeFilter::bilinear); }}};
}

Workload click_workload(const std::shared_ptr<Bench>& bench) {
  const double side = bench->image.width();
  return {"click_to_masks", [=] {
            bench->model->select(*bench->runner, bench->encoded, {.points = {{side / 2, side / 3}}},
                                 {.multimask = true});
          }};
}

std::vector<Workload> video_workloads(const std::shared_ptr<Bench>& bench, StartTracking start) {
  const Model& model = *bench->model;
  if (!model.has_video() || !MemoryConfig::is_supported(model.head().config.source)) return {};
  const auto tracking = std::make_shared<Tracking>();
  // As in a video, one frame is encoded while the one before it is tracked.
  const auto frame = [=, start = std::move(start)] {
    const auto encode = [=] { return bench->model->encode(*bench->runner, bench->photo); };
    if (!tracking->tracker) {
      bench->encoded = encode();
      tracking->tracker = start(tracking->runner, bench->encoded);
      for (std::int64_t i = 0; i < bench->model->video().network.config.recent; ++i)
        tracking->tracker->push(bench->encoded);
    }
    std::future<EncodedImage> next = std::async(on_any_thread, encode);
    tracking->tracker->push(bench->encoded);
    bench->encoded = next.get();
  };
  std::vector<Workload> list{{"video_frame", frame}};
  for (const char* stage : {"follow", "remember", "draw"})
    list.push_back(again(tracking->runner, stage));
  return list;
}

}  // namespace warploom::sam
