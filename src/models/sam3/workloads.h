#pragma once

#include "models/common/workload.h"
#include "models/sam3/model.h"

namespace warploom::sam3 {

/// The pipelines from end to end, and each of their stages; see docs/reference/cli.md. `batch`
/// counts the phrases for an image, and the objects in a video.
std::vector<Workload> workloads(const std::shared_ptr<const Model>& model, int batch);

}  // namespace warploom::sam3
