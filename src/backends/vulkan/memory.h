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

class DeviceMemory final : public runtime::Memory {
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
  VkDeviceAddress page_table() const { return leases_->table->range.address; }

  /// Keeps the bytes allocated, for work that has been queued.
  std::shared_ptr<const void> hold() const { return leases_; }

 private:
  struct Lease {
    Lease(Heap& heap, std::size_t bytes) : heap(heap), range(heap.allocate(bytes)) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { heap.free(range); }

    Heap& heap;
    Range range;
  };

  struct Leases {
    std::shared_ptr<Heap> heap;
    std::vector<std::unique_ptr<Lease>> pages;
    std::optional<Lease> table;
  };

  Heap* heap_;
  std::size_t size_;
  std::size_t page_bytes_;
  std::shared_ptr<Leases> leases_ = std::make_shared<Leases>();
};

}  // namespace warploom::vulkan
