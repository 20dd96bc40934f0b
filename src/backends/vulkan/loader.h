#pragma once

// The Vulkan loader, opened at run time so that the plug-in needs none to be built or loaded.

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <memory>
#include <string_view>
#include <type_traits>

namespace warploom::vulkan {

// clang-format off
#define WARPLOOM_VULKAN_FUNCTIONS(X)                                                               \
  X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer) X(BindBufferMemory)            \
  X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdDispatch) X(CmdFillBuffer) X(CmdPipelineBarrier)        \
  X(CmdPushConstants) X(CmdResetQueryPool) X(CmdWriteTimestamp) X(CreateBuffer)                    \
  X(CreateCommandPool) X(CreateComputePipelines) X(CreateDevice) X(CreateFence) X(CreateInstance)  \
  X(CreatePipelineCache) X(CreatePipelineLayout) X(CreateQueryPool) X(CreateShaderModule)          \
  X(DestroyBuffer) X(DestroyCommandPool) X(DestroyDevice) X(DestroyFence) X(DestroyInstance)       \
  X(DestroyPipeline) X(DestroyPipelineCache) X(DestroyPipelineLayout) X(DestroyQueryPool)          \
  X(DestroyShaderModule) X(EndCommandBuffer) X(EnumerateDeviceExtensionProperties)                 \
  X(EnumeratePhysicalDevices) X(FreeMemory) X(GetBufferDeviceAddress)                              \
  X(GetBufferMemoryRequirements) X(GetDeviceQueue) X(GetInstanceProcAddr)                          \
  X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties)                               \
  X(GetPhysicalDeviceMemoryProperties2) X(GetPhysicalDeviceProperties)                             \
  X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)                        \
  X(GetPipelineCacheData) X(GetQueryPoolResults) X(MapMemory) X(QueueSubmit) X(ResetCommandPool)   \
  X(ResetFences) X(WaitForFences)
// clang-format on

struct Functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is the name of a member.
#define WARPLOOM_DECLARE(name) PFN_vk##name name = nullptr;
  WARPLOOM_VULKAN_FUNCTIONS(WARPLOOM_DECLARE)
#undef WARPLOOM_DECLARE
};

/// Throws if there is no loader.
const Functions& vk();

/// Throws unless `result` is a success. `action` is such as "creating a buffer".
void check(VkResult result, std::string_view action);

using InstanceHandle = std::shared_ptr<VkInstance_T>;

/// Throws if there is no driver.
InstanceHandle create_instance();

template <typename Handle>
struct Destroyer {
  VkDevice device = nullptr;
  void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*) = nullptr;

  void operator()(Handle handle) const { destroy(device, handle, nullptr); }
};

/// An object of a device, which must outlive it.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle>>;

}  // namespace warploom::vulkan
