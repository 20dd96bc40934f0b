#include "backends/vulkan/memory.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace warploom::vulkan {
namespace {

constexpr std::int64_t alignment = 256;
constexpr std::size_t slab_bytes = 64 << 20;
constexpr std::size_t staging_bytes = 32 << 20;

}  // namespace

Paging::Paging(const Limits& limits)
    : largest_whole(limits.allocation_bytes / alignment * alignment),
      page_bytes(std::bit_floor(largest_whole - overhang)) {}

std::optional<Range> Heap::Slab::take(std::size_t bytes) {
  const auto gap = std::ranges::find_if(gaps, [&](const auto& one) { return one.second >= bytes; });
  if (gap == gaps.end()) return std::nullopt;
  const auto [offset, size] = *gap;
  gaps.erase(gap);
  if (size > bytes) gaps.emplace(offset + bytes, size - bytes);
  return allocation.range().part(offset, bytes);
}

Heap::Heap(Adapter adapter) : gpu_(std::move(adapter)), stream_(gpu_, staging_bytes) {}

Range Heap::allocate(std::size_t bytes) {
  bytes = round_up(std::max<std::int64_t>(bytes, 1), alignment);
  const std::scoped_lock lock(slabs_mutex_);
  for (Slab& slab : slabs_) {
    if (const std::optional<Range> range = slab.take(bytes)) return *range;
  }
  const std::size_t shared_size = std::min(slab_bytes, Paging(gpu_.limits()).largest_whole);
  return *slabs_.emplace_back(gpu_, bytes > shared_size / 4 ? bytes : shared_size).take(bytes);
}

void Heap::free(const Range& range) {
  const std::scoped_lock lock(slabs_mutex_);
  const auto slab = std::ranges::find(
      slabs_, range.buffer, [](const Slab& one) { return one.allocation.range().buffer; });
  auto& gaps = slab->gaps;
  auto gap = gaps.emplace(range.offset, range.size).first;
  const auto absorb_next = [&](auto earlier) {
    const auto next = std::next(earlier);
    if (next == gaps.end() || earlier->first + earlier->second != next->first) return;
    earlier->second += next->second;
    gaps.erase(next);
  };
  absorb_next(gap);
  if (gap != gaps.begin()) absorb_next(std::prev(gap));
  if (gaps.begin()->second == slab->allocation.range().size) slabs_.erase(slab);
}

DeviceMemory::DeviceMemory(std::shared_ptr<Heap> heap, std::size_t bytes)
    : heap_(heap.get()), size_(bytes), page_bytes_(std::max<std::size_t>(bytes, 1)) {
  leases_->heap = std::move(heap);
  const DeviceInfo& info = heap_->gpu().adapter().info;
  if (bytes > info.memory_bytes) {
    fail(ErrorKind::out_of_memory, "cannot allocate {} MiB on {}, which has {} MiB", bytes >> 20,
         info.name, info.memory_bytes >> 20);
  }
  const Paging paging(heap_->gpu().limits());
  if (!paging.is_paged(bytes)) {
    leases_->pages.push_back(std::make_unique<Lease>(*heap_, bytes));
    return;
  }
  page_bytes_ = paging.page_bytes;
  std::vector<VkDeviceAddress> addresses;
  for (std::size_t first = 0; first < bytes; first += page_bytes_) {
    leases_->pages.push_back(
        std::make_unique<Lease>(*heap_, std::min(bytes - first, page_bytes_ + Paging::overhang)));
    addresses.push_back(leases_->pages.back()->range.address);
  }
  const std::span<const std::byte> table = std::as_bytes(std::span(addresses));
  leases_->table.emplace(*heap_, table.size());
  heap_->transfer([&](Stream& stream) { stream.upload(leases_->table->range, table); });
}

void DeviceMemory::write(std::span<const std::byte> bytes) {
  heap_->transfer([&](Stream& stream) { upload(stream, 0, bytes); });
}

void DeviceMemory::read(std::span<std::byte> bytes) const {
  heap_->transfer([&](Stream& stream) { download(stream, 0, bytes); });
}

void DeviceMemory::clear() {
  heap_->transfer([&](Stream& stream) {
    for (const auto& page : leases_->pages) stream.clear(page->range);
  });
}

void DeviceMemory::upload(Stream& stream, std::size_t offset, std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const Range page = page_from(offset + done);
    const std::size_t count = std::min(bytes.size() - done, page.size + Paging::overhang);
    stream.upload(page, bytes.subspan(done, count));
    done += page.size;
  }
}

void DeviceMemory::download(Stream& stream, std::size_t offset, std::span<std::byte> bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const Range page = page_from(offset + done);
    stream.download(page, bytes.subspan(done, std::min(bytes.size() - done, page.size)));
    done += page.size;
  }
}

Range DeviceMemory::page_from(std::size_t offset) const {
  const std::size_t within = offset % page_bytes_;
  return leases_->pages[offset / page_bytes_]->range.part(within, page_bytes_ - within);
}

}  // namespace warploom::vulkan
