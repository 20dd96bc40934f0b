#pragma once

#include <vector>

#include "models/common/workload.h"
#include "models/whisper/network.h"

namespace warploom {

/// "log_mel", "encoder", "cross_kv", "prefill" and "token", for `batch` windows at once; then
/// "transcribe", the whole pipeline on enough windows of 100 tokens to keep that batch full.
std::vector<Workload> whisper_workloads(const WhisperNetwork& network, const Device& device,
                                        Precision precision, int batch = 1, int beam_size = 1);

}  // namespace warploom
