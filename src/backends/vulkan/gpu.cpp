#include "backends/vulkan/gpu.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"

namespace warploom::vulkan {
namespace {

constexpr VkFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkFlags visible =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkFlags cached = visible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

struct MemoryChoice {
  std::uint32_t type;
  bool maps;
};

MemoryChoice choose_memory(const Adapter& adapter, std::uint32_t allowed, Side side) {
  std::vector<VkFlags> wishes{cached, visible};
  if (side == Side::device) {
    wishes = {local};
    if (adapter.limits.shares_host_memory) wishes.insert(wishes.begin(), local | cached);
  }
  for (const VkFlags wish : wishes) {
    for (std::uint32_t index = 0; index < adapter.memory.memoryTypeCount; ++index) {
      const VkMemoryType& type = adapter.memory.memoryTypes[index];
      if ((allowed >> index & 1) != 0 && (type.propertyFlags & wish) == wish &&
          (side == Side::host || type.heapIndex == adapter.heap)) {
        return {index, (wish & visible) != 0};
      }
    }
  }
  fail(ErrorKind::device, "{} has no kind of memory that suits a buffer", adapter.info.name);
}

}  // namespace

Gpu::Gpu(Adapter adapter) : adapter_(std::move(adapter)), device_(create_device(adapter_)) {
  vk().GetDeviceQueue(device_, adapter_.queue_family, 0, &queue_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): with a device, the loader has been opened.
Gpu::~Gpu() { vk().DestroyDevice(device_, nullptr); }

std::size_t Gpu::free_bytes() const {
  std::size_t total = adapter_.info.memory_bytes, used = allocated_bytes_;
  if (adapter_.reports_budget) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                          &budget};
    vk().GetPhysicalDeviceMemoryProperties2(adapter_.handle, &all);
    total = budget.heapBudget[adapter_.heap];
    used = budget.heapUsage[adapter_.heap];
  }
  if (limits().memory_bytes) {
    total = *limits().memory_bytes;
    used = allocated_bytes_;
  }
  return total - std::min(total, used);
}

void Gpu::submit(std::span<const VkCommandBuffer> commands, VkFence fence) {
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .commandBufferCount = static_cast<std::uint32_t>(commands.size()),
                          .pCommandBuffers = commands.data()};
  const std::scoped_lock lock(queue_mutex_);
  check(vk().QueueSubmit(queue_, 1, &info, fence), "starting a run");
}

Owned<VkFence> Gpu::make_fence() const {
  return create(vk().CreateFence, vk().DestroyFence, {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
                "creating a fence");
}

VkResult Gpu::wait(VkFence fence) const {
  return vk().WaitForFences(device_, 1, &fence, VK_TRUE, std::numeric_limits<std::uint64_t>::max());
}

bool Gpu::has_passed(VkFence fence) const {
  return vk().WaitForFences(device_, 1, &fence, VK_TRUE, 0) != VK_TIMEOUT;
}

Allocation::Allocation(Gpu& gpu, std::size_t bytes, Side side) : gpu_(gpu) {
  const std::string action = fmt::format("allocating {:.1f} MiB", bytes / 1048576.0);
  if (side == Side::device && gpu.limits().memory_bytes && bytes > gpu.free_bytes()) {
    check(VK_ERROR_OUT_OF_DEVICE_MEMORY, action);
  }
  buffer_ = gpu.create(
      vk().CreateBuffer, vk().DestroyBuffer,
      {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
       .size = bytes,
       .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT},
      action);
  VkMemoryRequirements needs{};
  vk().GetBufferMemoryRequirements(gpu.device(), buffer_.get(), &needs);
  const MemoryChoice choice = choose_memory(gpu.adapter(), needs.memoryTypeBits, side);
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  memory_ =
      gpu.create(vk().AllocateMemory, vk().FreeMemory,
                 {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, choice.type}, action);
  check(vk().BindBufferMemory(gpu.device(), buffer_.get(), memory_.get(), 0), action);

  void* mapped = nullptr;
  if (choice.maps) {
    check(vk().MapMemory(gpu.device(), memory_.get(), 0, VK_WHOLE_SIZE, 0, &mapped), action);
  }
  const VkBufferDeviceAddressInfo info{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr,
                                       buffer_.get()};
  range_ = {buffer_.get(), 0, bytes, vk().GetBufferDeviceAddress(gpu.device(), &info),
            static_cast<std::byte*>(mapped)};
  if (side == Side::device) counted_bytes_ = needs.size;
  gpu.allocated_bytes_ += counted_bytes_;
}

}  // namespace warploom::vulkan
