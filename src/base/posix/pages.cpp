#include "base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

namespace warploom {

std::size_t page_size() { return sysconf(_SC_PAGESIZE); }

std::byte* map_zeros(std::size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  madvise(pages, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(pages);
}

void unmap_zeros(std::byte* pages, std::size_t bytes) { munmap(pages, bytes); }

void populate_pages(void* pages, std::size_t bytes) {
  constexpr int populate_write = 23;  // Older headers lack it.
  madvise(pages, bytes, populate_write);
}

void avoid_huge_pages(void* pages, std::size_t bytes) { madvise(pages, bytes, MADV_NOHUGEPAGE); }

std::byte* map_file(const File& file, std::size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (pages == MAP_FAILED) fail_on_file("map", file.path(), errno);
  return static_cast<std::byte*>(pages);
}

void unmap_file(std::byte* pages, std::size_t bytes) { munmap(pages, bytes); }

void drop_pages(std::byte* pages, std::size_t bytes) { madvise(pages, bytes, MADV_DONTNEED); }

}  // namespace warploom
