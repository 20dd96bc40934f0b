#pragma once

#include <atomic>
#include <mutex>
#include <span>

#include "backends/vulkan/adapter.h"

namespace warploom::vulkan {

/// An opened device and its one queue. Thread-safe.
class Gpu {
 public:
  explicit Gpu(Adapter adapter);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  const Adapter& adapter() const { return adapter_; }
  const Limits& limits() const { return adapter_.limits; }
  VkDevice device() const { return device_; }
  std::size_t free_bytes() const;

  /// Calls one of Vulkan's functions that create an object.
  template <typename Info, typename Handle>
  Owned<Handle> create(VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*,
                                        Handle*),
                       void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*),
                       const std::type_identity_t<Info>& info, std::string_view action) const {
    Handle handle = nullptr;
    check(make(device_, &info, nullptr, &handle), action);
    return {handle, {device_, destroy}};
  }

  /// Queues the commands as one job.
  void submit(std::span<const VkCommandBuffer> commands, VkFence fence = nullptr);

  /// A fence passes when its job and all earlier ones have ended.
  Owned<VkFence> make_fence() const;
  VkResult wait(VkFence fence) const;
  bool has_passed(VkFence fence) const;

 private:
  friend class Allocation;

  Adapter adapter_;
  VkDevice device_;
  VkQueue queue_ = nullptr;
  std::mutex queue_mutex_;
  std::atomic<std::size_t> allocated_bytes_ = 0;  ///< In the adapter's heap.
};

/// Bytes of an allocation.
struct Range {
  VkBuffer buffer = nullptr;
  std::size_t offset = 0;
  std::size_t size = 0;
  VkDeviceAddress address = 0;
  std::byte* mapped = nullptr;  ///< Null unless the host can read them quickly.

  Range part(std::size_t begin, std::size_t count) const {
    return {buffer, offset + begin, count, address + begin,
            mapped != nullptr ? mapped + begin : nullptr};
  }
};

/// Whose reads memory is to be fast for.
enum class Side { device, host };

/// One allocation of Vulkan's, with a buffer over it. Not initialised.
class Allocation {
 public:
  Allocation(Gpu& gpu, std::size_t bytes, Side side);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() { gpu_.allocated_bytes_ -= counted_bytes_; }

  const Range& range() const { return range_; }

 private:
  Gpu& gpu_;
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
  Range range_;
  std::size_t counted_bytes_ = 0;
};

}  // namespace warploom::vulkan
