#pragma once

#include <span>
#include <vector>

#include "generate/page_pool.h"
#include "generate/prefix_tree.h"

namespace warploom::generate {

/// Gives sequences their pages. It only keeps the books: the runner has the memory, and makes the
/// copies. Steps run in order, so a page may be given away while a queued step still uses it.
class Cache {
 public:
  /// Both must outlive it.
  Cache(const CacheLayout& layout, PageMemory& memory);

  /// Gives a sequence what is remembered of its start, and room for the rest of its tokens with
  /// `margin` pages to spare. False, with nothing changed, if there is not so much.
  bool start(Sequence& sequence, std::int64_t margin);

  /// Makes room for its tokens up to `end`, and gives up the pages that have left their windows.
  bool reserve(Sequence& sequence, std::int64_t end);

  /// Lets others find what it has computed. Where it is at a bookmark, its states are copied.
  void publish(Sequence& sequence);

  /// It then has nothing, and would start afresh.
  void release(Sequence& sequence);

  /// Does what Sequence::restarts and Sequence::parent ask, for all of a job's at once.
  void regroup(std::span<Sequence> sequences);

  /// Those that the next step must make first.
  void take_copies(std::vector<PageCopy>& copies);

  std::span<const PagePool> pools() const { return pools_; }
  const PagePool& pool(int index) const { return pools_[index]; }

 private:
  /// Whether `count` pages can be taken.
  bool make_room(int pool, std::int64_t count);
  PageId take(int pool);
  void forget(int pool, PageId page);
  void share_prefix(Sequence& sequence, const PrefixTree::Match& match);
  void move_to(Holding& holding, PrefixNode* node);
  void publish_tokens(Sequence& sequence);
  void join_equal_twin(Holding& holding);
  void drop_shorter_twins(const PrefixNode& node);
  void add_bookmark(const Sequence& sequence, PageId page);
  void release(Holding& holding);

  const CacheLayout& layout_;
  PageMemory& memory_;
  std::vector<PagePool> pools_;
  std::vector<bool> remembers_enough_;  ///< By pool: it no longer grows for idle pages.
  PrefixTree tree_;
  std::vector<PageCopy> copies_;
  std::vector<Holding> heirs_;  ///< For `regroup`.
};

}  // namespace warploom::generate
