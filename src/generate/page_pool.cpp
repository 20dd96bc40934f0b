#include "generate/page_pool.h"

#include <algorithm>

namespace warploom::generate {

void PagePool::grow_to(std::int64_t size) {
  free_.reserve(size);
  while (this->size() < size) {
    set_free(static_cast<PageId>(pages_.size()));
    pages_.emplace_back();
  }
}

PageId PagePool::take() {
  std::ranges::pop_heap(free_, std::greater());
  const PageId page = free_.back();
  free_.pop_back();
  pages_[page].users = 1;
  return page;
}

void PagePool::share(PageId page) {
  if (pages_[page].users++ == 0) end_idling(page);
}

void PagePool::release(PageId page) {
  Page& entry = pages_[page];
  if (--entry.users > 0) return;
  if (entry.node == nullptr) return set_free(page);
  entry.older = newest_;
  entry.newer = no_page;
  (newest_ == no_page ? oldest_ : pages_[newest_].newer) = page;
  newest_ = page;
  ++idle_count_;
}

void PagePool::forget(PageId page) {
  pages_[page].node = nullptr;
  if (pages_[page].users > 0) return;
  end_idling(page);
  set_free(page);
}

void PagePool::end_idling(PageId page) {
  const Page& entry = pages_[page];
  (entry.older == no_page ? oldest_ : pages_[entry.older].newer) = entry.newer;
  (entry.newer == no_page ? newest_ : pages_[entry.newer].older) = entry.older;
  --idle_count_;
}

void PagePool::set_free(PageId page) {
  free_.push_back(page);
  std::ranges::push_heap(free_, std::greater());
}

}  // namespace warploom::generate
