#include "backends/cpu/memory.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/pages.h"

namespace warploom::cpu {

HostMemory::HostMemory(std::size_t bytes)
    : block_(std::in_place, bytes), data_(block_->data()), size_(bytes) {}

// Kernels never store to a weight.
HostMemory::HostMemory(Array weight)
    : weight_(std::move(weight)),
      data_(const_cast<std::byte*>(weight_.bytes().data())),
      size_(weight_.bytes().size()) {}

void HostMemory::avoid_huge_pages() const {
  // Smaller blocks may lie on the heap. If the advice is refused, the block only takes more memory.
  constexpr std::size_t least_bytes = 1 << 20;
  if (size_ >= least_bytes) warploom::avoid_huge_pages(data_, size_);
}

void HostMemory::write(std::span<const std::byte> bytes) {
  if (!weight_.bytes().empty()) fail(ErrorKind::internal, "a weight cannot be written");
  require_room(bytes.size());
  std::ranges::copy(bytes, data_);
}

void HostMemory::read(std::span<std::byte> bytes) const {
  require_room(bytes.size());
  std::copy_n(data_, bytes.size(), bytes.data());
}

void HostMemory::require_room(std::size_t bytes) const {
  if (bytes > size_) {
    fail(ErrorKind::internal, "a copy of {} bytes does not fit a block of {}", bytes, size_);
  }
}

}  // namespace warploom::cpu
