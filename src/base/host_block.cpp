#include "base/host_block.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "base/fail.h"
#include "base/free_memory.h"

namespace warploom {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t mapping_threshold = std::size_t{256} << 10;

}  // namespace

HostBlock::HostBlock(std::size_t bytes) : size_(bytes) {
  void* block = nullptr;
  if (bytes >= mapping_threshold) {
    require_host_memory(bytes);
    block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) {
      block = nullptr;
    } else {
      madvise(block, bytes, MADV_HUGEPAGE);
    }
  } else {
    block = std::aligned_alloc(cache_line, (bytes / cache_line + 1) * cache_line);
    if (block != nullptr) std::memset(block, 0, bytes);
  }
  if (block == nullptr) {
    fail(ErrorKind::out_of_memory, "cannot allocate {} bytes of host memory", bytes);
  }
  data_ = static_cast<std::byte*>(block);
}

void touch_pages([[maybe_unused]] void* block, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_POPULATE_WRITE
  // Larger blocks are mostly huge pages, which several threads clear faster than one.
  constexpr std::size_t most_bytes = std::size_t{4} << 20;
  if (bytes >= mapping_threshold && bytes <= most_bytes) madvise(block, bytes, MADV_POPULATE_WRITE);
#endif
}

HostBlock::~HostBlock() {
  if (size_ >= mapping_threshold) {
    munmap(data_, size_);
  } else {
    std::free(data_);
  }
}

}  // namespace warploom
