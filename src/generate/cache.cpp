#include "generate/cache.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace warploom::generate {
namespace {

/// Chat templates may write the last few tokens of a prompt differently in the next turn, as when
/// they drop a reply's thinking. A bookmark among those would be of no use.
constexpr std::int64_t unsettled_tokens = 8;

/// Where prompts part after so many more tokens than were reused, the next will find a bookmark.
constexpr std::int64_t least_branch = 64;

constexpr std::int64_t most_reserved_entries = 4096;

/// What the tree knows tokens by. All images have the same tokens, so there it has their hashes.
void append_keys(const Sequence& sequence, std::int64_t first, std::int64_t end,
                 std::vector<TokenId>& keys) {
  const std::int64_t shift = std::ssize(keys) - first;
  keys.insert(keys.end(), sequence.tokens.begin() + first, sequence.tokens.begin() + end);
  sequence.for_each_inserted(first, end, [&](const Insert& insert, std::int64_t at) {
    const auto bits = std::rotl(insert.key, static_cast<int>((at - insert.start) % 2 * 32));
    keys[at + shift] = -1 - static_cast<TokenId>(bits >> 33);
  });
}

}  // namespace

Cache::Cache(const CacheLayout& layout, PageMemory& memory)
    : layout_(layout), memory_(memory), remembers_enough_(layout.pools()), tree_(layout) {
  for (int pool = 0; pool < layout.pools(); ++pool) pools_.emplace_back(layout.spare_pages(pool));
}

bool Cache::make_room(int index, std::int64_t count) {
  PagePool& pool = pools_[index];
  const std::int64_t missing = count - pool.free_count();
  if (missing <= 0) return true;
  if (!remembers_enough_[index]) {
    pool.grow_to(memory_.grow(index, pool.size() + missing, false));
    if (pool.free_count() >= count) return true;
    remembers_enough_[index] = true;
  }
  if (missing > pool.idle_count()) {
    pool.grow_to(memory_.grow(index, pool.size() + missing - pool.idle_count(), true));
  }
  return pool.free_count() + pool.idle_count() >= count;
}

PageId Cache::take(int pool) {
  if (pools_[pool].free_count() == 0) forget(pool, pools_[pool].oldest());
  return pools_[pool].take();
}

void Cache::forget(int pool, PageId page) {
  PrefixNode* node = pools_[pool].node_of(page);
  pools_[pool].forget(page);
  if (pool < layout_.key_pools()) {
    node->pages[pool] = no_page;
  } else {
    std::erase_if(node->bookmarks, [&](const auto& bookmark) { return bookmark.page == page; });
  }
  tree_.prune(node);
}

void Cache::move_to(Holding& holding, PrefixNode* node) {
  if (node != nullptr) ++node->visitors;
  if (PrefixNode* left = std::exchange(holding.node, node)) {
    --left->visitors;
    tree_.prune(left);
  }
}

// For now it holds the match's last page and bookmark too, so that they are not given away.
void Cache::share_prefix(Sequence& sequence, const PrefixTree::Match& match) {
  Holding& holding = sequence.holding;
  holding.pages.resize(layout_.key_pools());
  for (int pool = 0; pool < layout_.key_pools(); ++pool) {
    std::vector<PageId>& pages = holding.pages[pool];
    pages.reserve(std::min(layout_.pages_for(sequence.limit), most_reserved_entries));
    pages.assign(layout_.pages_for(match.length), no_page);
    const std::int64_t window = layout_.windows[pool];
    for (const PrefixNode* node = match.node; node != tree_.root(); node = node->parent) {
      pools_[pool].share(pages[node->start / layout_.page_size] = node->pages[pool]);
      if (window > 0 && node->start <= match.length + 1 - window) break;
    }
  }
  holding.state = match.bookmark;
  if (holding.state != no_page) pools_.back().share(holding.state);
  holding.published = match.length - match.length % layout_.page_size;
  move_to(holding, holding.published == match.length ? match.node : match.node->parent);
}

bool Cache::start(Sequence& sequence, std::int64_t margin) {
  // The last token runs in any case, since its logits were not kept.
  std::span<const TokenId> sought = std::span(sequence.tokens).first(sequence.size() - 1);
  std::vector<TokenId> marked;
  if (!sequence.inserts.empty()) {
    append_keys(sequence, 0, std::ssize(sought), marked);
    sought = marked;
  }
  const PrefixTree::Match match =
      sequence.shares_prefix ? tree_.find(sought) : PrefixTree::Match{tree_.root()};
  Holding& holding = sequence.holding;
  share_prefix(sequence, match);
  const std::int64_t shared = match.length / layout_.page_size;
  const auto own_pages = [&](int pool) {
    return layout_.windows[pool] == 0 ? layout_.pages_for(sequence.size()) - shared : 1;
  };
  bool has_room = !layout_.has_states || make_room(layout_.key_pools(), 1);
  for (int pool = 0; has_room && pool < layout_.key_pools(); ++pool) {
    has_room = make_room(pool, own_pages(pool) + margin);
  }
  if (!has_room) {
    release(holding);
    return false;
  }

  const auto make_own = [&](int pool, PageId& page) {
    const PageId original = std::exchange(page, take(pool));
    if (original == no_page) return;
    copies_.push_back({pool, original, page});
    pools_[pool].release(original);
  };
  for (int pool = 0; pool < layout_.key_pools(); ++pool) {
    holding.pages[pool].resize(shared + own_pages(pool), no_page);
    for (PageId& page : std::span(holding.pages[pool]).subspan(shared)) make_own(pool, page);
  }
  if (layout_.has_states) make_own(layout_.key_pools(), holding.state);
  if (layout_.has_states && sequence.shares_prefix) {
    const std::int64_t last = sequence.prompt_size - unsettled_tokens;
    if (match.common >= match.length + least_branch && match.common < last) {
      holding.bookmarks.push_back(match.common);
    }
    if (last > match.length) holding.bookmarks.push_back(last);
  }
  holding.is_started = true;
  sequence.computed = match.length;
  if (!sequence.reused) sequence.reused = match.length;
  return true;
}

bool Cache::reserve(Sequence& sequence, std::int64_t end) {
  Holding& holding = sequence.holding;
  const std::int64_t first_query = sequence.shares_prefix
                                       ? holding.published
                                       : std::min(sequence.computed, sequence.settled() - 1);
  for (int pool = 0; pool < layout_.key_pools(); ++pool) {
    std::vector<PageId>& pages = holding.pages[pool];
    if (const std::int64_t window = layout_.windows[pool]; window > 0) {
      // One more than a window, as a sequence that guessed may go back to its last settled token.
      const std::int64_t kept = std::max<std::int64_t>(first_query - window, 0) / layout_.page_size;
      for (std::int64_t index = kept - 1; index >= 0 && pages[index] != no_page; --index) {
        pools_[pool].release(std::exchange(pages[index], no_page));
      }
    }
    if (!make_room(pool, layout_.pages_for(end) - std::ssize(pages))) return false;
    while (std::ssize(pages) < layout_.pages_for(end)) pages.push_back(take(pool));
  }
  return true;
}

void Cache::publish_tokens(Sequence& sequence) {
  Holding& holding = sequence.holding;
  const std::int64_t end = std::min(sequence.computed, sequence.settled());
  while (holding.published < end) {
    if (holding.published % layout_.page_size == 0) {
      move_to(holding, tree_.add_child(holding.node));
      for (int pool = 0; pool < layout_.key_pools(); ++pool) {
        const PageId page = holding.pages[pool][holding.published / layout_.page_size];
        holding.node->pages.push_back(page);
        pools_[pool].remember(page, holding.node);
      }
    }
    PrefixNode& node = *holding.node;
    const std::int64_t until = std::min(end, node.start + layout_.page_size);
    append_keys(sequence, holding.published, until, node.tokens);
    holding.published = until;
    if (until < node.start + layout_.page_size) continue;
    drop_shorter_twins(node);
    join_equal_twin(holding);
  }
}

// Calls that write the same text would each leave a copy of it. The newer pages stay, since a call
// gives up its own from last to first, and they must go in that order.
void Cache::join_equal_twin(Holding& holding) {
  PrefixNode& node = *holding.node;
  const auto found = std::ranges::find_if(node.parent->children, [&](const PrefixNode* other) {
    return other != &node && other->tokens == node.tokens;
  });
  if (found == node.parent->children.end() || !node.bookmarks.empty()) return;
  PrefixNode* twin = *found;
  for (int pool = 0; pool < layout_.key_pools(); ++pool) {
    if (twin->pages[pool] != no_page) pools_[pool].forget(twin->pages[pool]);
    twin->pages[pool] = std::exchange(node.pages[pool], no_page);
    pools_[pool].remember(twin->pages[pool], twin);
  }
  move_to(holding, twin);
}

// Each turn of a chat leaves a part of a page, which the next copies and then adds to.
void Cache::drop_shorter_twins(const PrefixNode& node) {
  std::vector<PrefixNode*>& siblings = node.parent->children;
  for (std::size_t i = siblings.size(); i-- > 0;) {
    PrefixNode* twin = siblings[i];
    if (twin == &node || twin->visitors > 0 || !twin->children.empty() ||
        !twin->bookmarks.empty() ||
        std::ranges::mismatch(twin->tokens, node.tokens).in1 != twin->tokens.end()) {
      continue;
    }
    for (int pool = 0; pool < layout_.key_pools(); ++pool) {
      if (twin->pages[pool] != no_page)
        pools_[pool].forget(std::exchange(twin->pages[pool], no_page));
    }
    tree_.prune(twin);
  }
}

void Cache::add_bookmark(const Sequence& sequence, PageId page) {
  sequence.holding.node->bookmarks.push_back({sequence.computed, page});
  pools_.back().remember(page, sequence.holding.node);
}

void Cache::publish(Sequence& sequence) {
  Holding& holding = sequence.holding;
  if (!sequence.shares_prefix || !holding.is_started) return;
  publish_tokens(sequence);
  const int states = layout_.key_pools();
  if (std::erase(holding.bookmarks, sequence.computed) == 0 || !make_room(states, 1)) return;
  const PageId page = take(states);
  copies_.push_back({states, holding.state, page});
  add_bookmark(sequence, page);
  pools_[states].release(page);
}

// The last pages become idle first, and so are the first to go.
void Cache::release(Holding& holding) {
  for (int pool = 0; pool < std::ssize(holding.pages); ++pool) {
    for (std::vector<PageId>& pages = holding.pages[pool]; !pages.empty(); pages.pop_back()) {
      if (pages.back() != no_page) pools_[pool].release(pages.back());
    }
  }
  if (holding.state != no_page) pools_.back().release(std::exchange(holding.state, no_page));
  move_to(holding, nullptr);
  holding.bookmarks.clear();
  holding.is_started = false;
}

void Cache::release(Sequence& sequence) {
  Holding& holding = sequence.holding;
  if (!holding.is_started) return;
  if (sequence.shares_prefix) {
    publish_tokens(sequence);
    const bool states_are_known = holding.published == sequence.computed && sequence.computed > 0;
    if (layout_.has_states && states_are_known) add_bookmark(sequence, holding.state);
    if (holding.node != tree_.root()) drop_shorter_twins(*holding.node);
  }
  release(holding);
  sequence.computed = 0;
}

void Cache::regroup(std::span<Sequence> sequences) {
  if (heirs_.size() < sequences.size()) heirs_.resize(sequences.size());
  const auto inherits = [&](std::size_t i) {
    return sequences[i].parent && std::cmp_not_equal(*sequences[i].parent, i);
  };
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    if (!inherits(i)) continue;
    const Sequence& parent = sequences[*sequences[i].parent];
    Holding& heir = heirs_[i];
    heir.is_started = parent.holding.is_started;
    heir.published = parent.computed;  // Held here until every parent has been read.
    heir.pages.resize(layout_.key_pools());
    for (int pool = 0; heir.is_started && pool < layout_.key_pools(); ++pool) {
      const std::vector<PageId>& pages = parent.holding.pages[pool];
      heir.pages[pool].reserve(pages.capacity());
      heir.pages[pool].assign(pages.begin(), pages.begin() + parent.computed);
      for (const PageId page : heir.pages[pool]) pools_[pool].share(page);
    }
  }
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    Sequence& sequence = sequences[i];
    if (inherits(i) || sequence.restarts) release(sequence);
    if (inherits(i)) {
      std::swap(sequence.holding, heirs_[i]);
      sequence.computed = sequence.holding.published;
    }
    sequence.parent.reset();
    sequence.restarts = false;
  }
}

void Cache::take_copies(std::vector<PageCopy>& copies) {
  copies.clear();
  std::swap(copies, copies_);
}

}  // namespace warploom::generate
