#pragma once

#include <vector>

#include "generate/job.h"

namespace warploom::generate {

/// Who has each page of one pool. A page is in use by sequences; or idle, while only the tree of
/// prefixes remembers it; or free.
class PagePool {
 public:
  /// The first `spare` pages are never given out.
  explicit PagePool(std::int64_t spare) : pages_(spare), spare_(spare) {}

  std::int64_t size() const { return std::ssize(pages_); }
  std::int64_t free_count() const { return std::ssize(free_); }
  std::int64_t idle_count() const { return idle_count_; }
  std::int64_t used_count() const { return size() - spare_ - free_count() - idle_count_; }

  void grow_to(std::int64_t size);

  /// The lowest free page, so that memory which is not needed is never touched. It has one user.
  PageId take();
  void share(PageId page);
  void release(PageId page);

  /// `page` must be in use. It will stay, idle, until it is forgotten.
  void remember(PageId page, PrefixNode* node) { pages_[page].node = node; }
  void forget(PageId page);

  /// The page that has been idle longest, if any is.
  PageId oldest() const { return oldest_; }
  PrefixNode* node_of(PageId page) const { return pages_[page].node; }

 private:
  struct Page {
    int users = 0;
    PrefixNode* node = nullptr;
    PageId older = no_page, newer = no_page;  ///< Among the idle.
  };

  void end_idling(PageId page);
  void set_free(PageId page);

  std::vector<Page> pages_;
  std::vector<PageId> free_;  ///< A heap.
  std::int64_t spare_, idle_count_ = 0;
  PageId oldest_ = no_page, newest_ = no_page;
};

}  // namespace warploom::generate
