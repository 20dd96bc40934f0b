#pragma once

#include <cstddef>

namespace warploom {

/// Zero-filled host memory, aligned to a cache line. Large blocks come straight from the system:
/// they cost nothing until touched, use huge pages where allowed, and go back when freed.
class HostBlock {
 public:
  explicit HostBlock(std::size_t bytes);
  HostBlock(const HostBlock&) = delete;
  HostBlock& operator=(const HostBlock&) = delete;
  ~HostBlock();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_;
};

/// For a new block that is about to be filled: gets its small pages in one call, not a fault each.
void touch_pages(void* block, std::size_t bytes);

}  // namespace warploom
