#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/vulkan/stream.h"
#include "runtime/backend.h"

namespace warploom::vulkan {

/// How memory that is too large for one allocation is cut up. A shader finds the pages in a table.
struct Paging {
  /// A page repeats this much of the next, so that no quantised block is ever split.
  static constexpr std::size_t overhang = 256;

  explicit Paging(const Limits& limits);

  bool is_paged(std::size_t bytes) const { return bytes > largest_whole; }

  std::size_t largest_whole;
  std::size_t page_bytes;  ///< A power of two.
};

/// A device's memory. Small ranges share allocations, of which a driver may allow only 4096.
/// Thread-safe.
class Heap {
 public:
  explicit Heap(Adapter adapter);

  Gpu& gpu() { return gpu_; }

  Range allocate(std::size_t bytes);
  void free(const Range& range);

  /// Runs the copies that `gather` adds to a stream, and waits.
  template <typename Gather>
  void transfer(const Gather& gather) {
    const std::scoped_lock lock(stream_mutex_);
    gather(stream_);
    stream_.flush();
  }

 private:
  struct Slab {
    Slab(Gpu& gpu, std::size_t bytes) : allocation(gpu, bytes, Side::device), gaps{{0, bytes}} {}

    std::optional<Range> take(std::size_t bytes);

    Allocation allocation;
    std::map<std::size_t, std::size_t> gaps;  ///< Sizes, by offset.
  };

  Gpu gpu_;
  std::mutex slabs_mutex_, stream_mutex_;
  std::list<Slab> slabs_;
  Stream stream_;
};

class DeviceMemory final : public runtime::Memory,
                           public std::enable_shared_from_this<DeviceMemory> {
 public:
  /// Not initialised.
  DeviceMemory(std::shared_ptr<Heap> heap, std::size_t bytes);

  std::size_t size() const override { return size_; }
  void write(std::span<const std::byte> bytes) override;
  void read(std::span<std::byte> bytes) const override;
  void clear();

  void upload(Stream& stream, std::size_t offset, std::span<const std::byte> bytes);
  void download(Stream& stream, std::size_t offset, std::span<std::byte> bytes) const;

  /// The bytes from `offset` to the end of their page, which is the end of all unless paged.
  Range page_from(std::size_t offset) const;
  /// Where the addresses of the pages are, if it is paged.
  VkDeviceAddress page_table() const { return table_->range.address; }

 private:
  struct Lease {
    Lease(Heap& heap, std::size_t bytes) : heap(heap), range(heap.allocate(bytes)) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { heap.free(range); }

    Heap& heap;
    Range range;
  };

  std::shared_ptr<Heap> heap_;
  std::size_t size_;
  std::size_t page_bytes_;
  std::vector<std::unique_ptr<Lease>> pages_;
  std::optional<Lease> table_;
};

}  // namespace warploom::vulkan
