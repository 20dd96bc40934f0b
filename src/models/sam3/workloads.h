#pragma once

#include "models/common/workload.h"
#include "models/sam3/network.h"

namespace warploom::sam3 {

/// The pipeline from end to end with `phrases` phrases, and each of its stages; see docs/sam3.md.
std::vector<Workload> workloads(Network network, const Device& device, Precision precision,
                                int phrases);

}  // namespace warploom::sam3
