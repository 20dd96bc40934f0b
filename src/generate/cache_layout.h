#pragma once

#include <cstdint>
#include <vector>

#include "base/arithmetic.h"

namespace warploom::generate {

using PageId = std::int32_t;
constexpr PageId no_page = -1;

/// How a model's cache is cut into pages. Layers that see equally far back share a pool, and a page
/// of that pool is a place in each of them. Recurrent layers have a last pool, whose pages each
/// hold the states after one token.
struct CacheLayout {
  std::int64_t context = 0;  ///< The most tokens in a sequence.
  std::int64_t page_size = 64;
  std::vector<std::int64_t> windows;  ///< By pool of keys and values; 0 sees every token.
  bool has_states = false;

  int key_pools() const { return static_cast<int>(windows.size()); }
  int pools() const { return key_pools() + (has_states ? 1 : 0); }
  std::int64_t pages_for(std::int64_t tokens) const { return ceil_div(tokens, page_size); }

  /// A pool's first pages take what the padding of a step writes.
  std::int64_t spare_pages(int pool) const { return pool < key_pools() ? pages_for(16) : 1; }
};

struct PageCopy {
  int pool = 0;
  PageId from = no_page, to = no_page;
};

/// Where the pools' pages are.
class PageMemory {
 public:
  virtual ~PageMemory() = default;

  /// Enlarges a pool to at least `pages` if it can, keeps its contents, and returns its size. More
  /// memory may go to pages that are needed than to those that would only be remembered.
  virtual std::int64_t grow(int pool, std::int64_t pages, bool is_needed) = 0;
};

}  // namespace warploom::generate
