#pragma once

#include <list>
#include <span>
#include <vector>

#include "generate/job.h"

namespace warploom::generate {

/// The tokens of one page, which follow those of its ancestors. Only a leaf may have fewer.
struct PrefixNode {
  /// A copy of the recurrent states after `length` tokens, the last of which is in this node.
  struct Bookmark {
    std::int64_t length;
    PageId page;
  };

  PrefixNode* parent = nullptr;
  std::int64_t start = 0;  ///< The tokens before it.
  std::vector<TokenId> tokens;
  std::vector<PageId> pages;  ///< By pool; `no_page` once that has been given to another.
  std::vector<Bookmark> bookmarks;

  std::vector<PrefixNode*> children;
  int visitors = 0;  ///< The sequences that have come as far as this.
  std::list<PrefixNode>::iterator place;
};

/// The tokens that the cache has or has had, by which a new sequence finds pages that it can share.
class PrefixTree {
 public:
  explicit PrefixTree(const CacheLayout& layout) : layout_(layout) {}
  PrefixTree(const PrefixTree&) = delete;
  PrefixTree& operator=(const PrefixTree&) = delete;

  PrefixNode* root() { return &root_; }
  std::size_t size() const { return nodes_.size(); }

  struct Match {
    PrefixNode* node = nullptr;  ///< Has the last of the tokens.
    std::int64_t length = 0;
    PageId bookmark = no_page;
    std::int64_t common = 0;  ///< What it would be if no page or bookmark were missing.
  };

  /// The longest start of `tokens` for which there is all that the next token needs.
  Match find(std::span<const TokenId> tokens);

  PrefixNode* add_child(PrefixNode* parent);

  /// Removes a node that is of no more use, and so on towards the root.
  void prune(PrefixNode* node);

 private:
  bool has_windows(const Match& match) const;

  const CacheLayout& layout_;
  PrefixNode root_;
  std::list<PrefixNode> nodes_;
};

}  // namespace warploom::generate
