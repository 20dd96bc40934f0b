#pragma once

// Virtual memory.

#include <cstddef>

#include "base/files.h"

namespace warploom {

std::size_t page_size();

/// Zeros that cost nothing until touched, in huge pages where allowed. Null if there is no room.
std::byte* map_zeros(std::size_t bytes);
void unmap_zeros(std::byte* pages, std::size_t bytes);

/// Advice about such pages, which the system may ignore.
void populate_pages(void* pages, std::size_t bytes);
void avoid_huge_pages(void* pages, std::size_t bytes);

/// Read-only. The file may be closed afterwards.
std::byte* map_file(const File& file, std::size_t bytes);
void unmap_file(std::byte* pages, std::size_t bytes);

/// Of a mapped file, and of nothing else, as that would lose data. A later read fetches them again.
void drop_pages(std::byte* pages, std::size_t bytes);

}  // namespace warploom
