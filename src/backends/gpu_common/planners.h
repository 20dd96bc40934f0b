#pragma once

// One planner for each routine, and what they share.

#include <common_kernel_text.h>
#include <fmt/core.h>

#include "backends/gpu_common/routines.h"
#include "backends/gpu_common/source_text.h"
#include "base/arithmetic.h"
#include "ir/array_routines.h"

namespace warploom::gpu {

using compile::RoutineKernel;
using compile::View;

LaunchPlan plan_argsort(const ir::Argsort& op, const RoutineKernel& kernel);
LaunchPlan plan_scatter(const ir::Scatter& op, const RoutineKernel& kernel);
LaunchPlan plan_suppression(const RoutineKernel& kernel);
LaunchPlan plan_prefix_scan(const ir::PrefixScan& op, const RoutineKernel& kernel);
LaunchPlan plan_threshold(const RoutineKernel& kernel);
LaunchPlan plan_fourier(const RoutineKernel& kernel);
LaunchPlan plan_recurrence(const ir::Recurrence& op, const RoutineKernel& kernel);

}  // namespace warploom::gpu
