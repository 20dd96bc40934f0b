#pragma once

// The stages that `bench` times for both SAM 2 and SAM 3; see docs/reference/cli.md.

#include "models/common/workload.h"
#include "models/sam/model.h"

namespace warploom::sam {

struct Bench {
  explicit Bench(std::shared_ptr<const Model> model);

  std::shared_ptr<const Model> model;
  std::shared_ptr<Runner> runner = std::make_shared<Runner>();
  Image image, photo;  ///< Of the model's size, and of 1920x1080.
  EncodedImage encoded;
};

/// One graph again, on the inputs that it last had.
Workload again(const std::shared_ptr<Runner>& runner, const std::string& stage);

/// "trunk" and "resize".
std::vector<Workload> encoding_workloads(const std::shared_ptr<Bench>& bench);

Workload click_workload(const std::shared_ptr<Bench>& bench);

/// Makes a tracker that runs on this runner, pushes it the frame, and starts its objects.
using StartTracking =
    std::function<std::unique_ptr<Tracker>(std::shared_ptr<Runner>, const EncodedImage&)>;

/// "video_frame", with a full memory, and then its graphs. None if the model cannot track.
std::vector<Workload> video_workloads(const std::shared_ptr<Bench>& bench, StartTracking start);

}  // namespace warploom::sam
