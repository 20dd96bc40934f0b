#pragma once

#include <algorithm>
#include <list>
#include <ranges>

#include "warploom/executable.h"

namespace warploom::generate {

/// The contexts that were used last. Each holds the scratch memory of its size.
template <typename Key>
class ContextCache {
 public:
  explicit ContextCache(std::size_t most) : most_(most) {}

  /// `make` gives a Context, if there is none for `key`.
  template <typename Make>
  Context& get(const Key& key, const Make& make) {
    const auto known = std::ranges::find(entries_, key, &Entry::first);
    if (known != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, known);
    } else {
      if (entries_.size() == most_) entries_.pop_back();
      entries_.emplace_front(key, make());
    }
    return entries_.front().second;
  }

  auto keys() const { return std::views::keys(entries_); }

  void drop_oldest() { entries_.pop_back(); }
  void clear() { entries_.clear(); }

 private:
  using Entry = std::pair<Key, Context>;

  std::size_t most_;
  std::list<Entry> entries_;  ///< The latest used first.
};

}  // namespace warploom::generate
