#pragma once

// The routines' kernels for any GPU. They are written in what GLSL and CUDA C++ have in common, and
// each backend adds these words:
//
//   Index                       an unsigned type that holds every offset
//   thread, group, threads      this thread in its group, the group, and the size of a group
//   NAME                        each of Launch::sizes, as an Index
//   NAME(i), set_NAME(i, x)     each of Launch::arrays, whose elements are float, int64_t or bool
//   SHARED(Type, name, count)   an array that a group shares, with barrier() and atomicAdd()
//   REDUCTION(name, Type, op)   defines name(x, team), as in Vulkan's prelude
//   HOT_LOOP, in_range, is_nan, widen, op_add and the other scalar ops, vec2, turn(fraction)

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "compile/kernel.h"

namespace warploom::gpu {

constexpr std::int64_t group_threads = 256;

/// One launch of a kernel. No size is part of its source.
struct Launch {
  std::string_view name;
  std::string source;  ///< Defines run().

  /// Dense. One with no storage lies in the workspace.
  std::vector<std::pair<std::string_view, compile::View>> arrays;
  std::vector<std::pair<std::string_view, std::int64_t>> sizes;

  std::int64_t threads = 0;  ///< Whole groups are launched, so a few more may run.
  std::int64_t trips = 0;    ///< At least as many as one thread makes in all its loops.

  std::int64_t groups() const { return (threads + group_threads - 1) / group_threads; }
  /// A bound on the offsets, in bytes, that the kernel forms.
  std::int64_t reach() const;
};

/// The launches of a step. Each waits for the one before.
struct LaunchPlan {
  /// A new array in the workspace.
  compile::View scratch(DType dtype, std::int64_t count);

  std::string_view name;
  std::vector<Launch> launches;
  std::size_t workspace_bytes = 0;
};

/// Absent for a routine that has no kernel here.
std::optional<LaunchPlan> plan_routine(const compile::RoutineKernel& kernel);

}  // namespace warploom::gpu
