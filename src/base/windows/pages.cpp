#include "base/pages.h"

#include <cerrno>

#include "base/windows/system.h"

namespace warploom {

std::size_t page_size() { return 4096; }

std::byte* map_zeros(std::size_t bytes) {
  return static_cast<std::byte*>(
      VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
}

void unmap_zeros(std::byte* pages, std::size_t /*bytes*/) { VirtualFree(pages, 0, MEM_RELEASE); }

void populate_pages(void* /*pages*/, std::size_t /*bytes*/) {}

void avoid_huge_pages(void* /*pages*/, std::size_t /*bytes*/) {}

std::byte* map_file(const File& file, std::size_t bytes) {
  const HANDLE mapping = CreateFileMappingW(windows::handle_of(file.descriptor()), nullptr,
                                            PAGE_READONLY, 0, 0, nullptr);
  void* pages = mapping == nullptr ? nullptr : MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, bytes);
  if (pages == nullptr) windows::failed();
  if (mapping != nullptr) CloseHandle(mapping);
  if (pages == nullptr) fail_on_file("map", file.path(), errno);
  return static_cast<std::byte*>(pages);
}

void unmap_file(std::byte* pages, std::size_t /*bytes*/) { UnmapViewOfFile(pages); }

// Unlocking pages that are not locked takes them out of the working set.
void drop_pages(std::byte* pages, std::size_t bytes) { VirtualUnlock(pages, bytes); }

}  // namespace warploom
