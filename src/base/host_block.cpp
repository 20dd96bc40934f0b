#include "base/host_block.h"

#include <cstring>
#include <new>

#include "base/fail.h"
#include "base/free_memory.h"
#include "base/pages.h"

namespace warploom {
namespace {

constexpr std::align_val_t cache_line{64};
constexpr std::size_t mapping_threshold = std::size_t{256} << 10;

}  // namespace

HostBlock::HostBlock(std::size_t bytes) : size_(bytes) {
  void* block = nullptr;
  if (bytes >= mapping_threshold) {
    require_host_memory(bytes);
    block = map_zeros(bytes);
  } else {
    block = operator new((bytes / 64 + 1) * 64, cache_line, std::nothrow);
    if (block != nullptr) std::memset(block, 0, bytes);
  }
  if (block == nullptr) {
    fail(ErrorKind::out_of_memory, "cannot allocate {} bytes of host memory", bytes);
  }
  data_ = static_cast<std::byte*>(block);
}

void touch_pages(void* block, std::size_t bytes) {
  // Larger blocks are mostly huge pages, which several threads clear faster than one.
  constexpr std::size_t most_bytes = std::size_t{4} << 20;
  if (bytes >= mapping_threshold && bytes <= most_bytes) populate_pages(block, bytes);
}

HostBlock::~HostBlock() {
  if (size_ >= mapping_threshold) {
    unmap_zeros(data_, size_);
  } else {
    operator delete(data_, cache_line);
  }
}

}  // namespace warploom
