#pragma once

// What the attention kernels have in common.

#include <string>
#include <vector>

#include "compile/attention_jobs.h"

namespace warploom::cuda {

/// Gives kernels/attention_job.cuh, with everything that it needs but `tile`.
std::string write_attention_job(const compile::AttentionKernel& attention,
                                std::vector<compile::View>& operands);

}  // namespace warploom::cuda
