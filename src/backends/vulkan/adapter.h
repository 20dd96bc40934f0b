#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/vulkan/loader.h"
#include "warploom/device.h"

namespace warploom::vulkan {

/// A product of cooperative matrices, [m, k] by [k, n], accumulated in f32.
struct MatrixShape {
  int m = 0;
  int n = 0;
  int k = 0;
};

/// What shaders and memory must fit, or WARPLOOM_VULKAN_LIMITS; see docs/internals/vulkan.md.
struct Limits {
  std::int64_t allocation_bytes = 0;
  std::optional<std::size_t> memory_bytes;  ///< Only to make a device look smaller.
  std::int64_t groups_across = 0;  ///< Of a dispatch, whose further groups go in further rows.
  std::int64_t groups_down = 0;
  std::int64_t shared_bytes = 0;
  std::int64_t threads = 0;
  std::int64_t subgroup = 0;
  /// The operations in one submission. Drivers reset a device that spends some seconds on one.
  double submission_work = 0;
  /// Shaders use 32-bit offsets up to here, which leaves room for threads past the end.
  std::int64_t narrow_offsets = 0x7FFFFFFF;
  /// Lavapipe silently ends a thread's loops after so many trips, all of them together.
  std::optional<std::int64_t> loop_trips;
  /// Lavapipe takes a subgroup's barrier for the workgroup's. Its subgroups run in lockstep.
  bool widens_subgroup_barriers = false;
  std::optional<MatrixShape> f16_matrices;
  std::optional<MatrixShape> bf16_matrices;

  bool is_software = false;  ///< It compiles slowly, so shaders are kept small.
  bool shares_host_memory = false;
  bool keeps_non_numbers = false;  ///< It can be told to honour NaN and infinity.

  /// Null if there are none of that type.
  const MatrixShape* matrices(DType dtype) const;
};

/// A physical device.
struct Adapter {
  InstanceHandle instance;
  VkPhysicalDevice handle = nullptr;
  DeviceInfo info;

  // The rest is set only if it is available.
  Limits limits;
  VkPhysicalDeviceMemoryProperties memory{};
  std::uint32_t heap = 0;  ///< The largest that is local to the device.
  std::uint32_t queue_family = 0;
  std::uint32_t timestamp_bits = 0;
  double nanoseconds_per_tick = 0;
  bool reports_budget = false;
  std::string driver;  ///< Changes whenever compiled programs or pipelines would.
};

/// Those that can be used come first, and among them the likely fastest. Throws if there are none.
std::vector<Adapter> find_adapters();

/// Opens it with one queue, and with every feature that our shaders use.
VkDevice create_device(const Adapter& adapter);

}  // namespace warploom::vulkan
