#include "generate/prefix_tree.h"

#include <algorithm>

namespace warploom::generate {
namespace {

/// A part of a page has to be copied, and fewer tokens are computed sooner.
constexpr std::int64_t least_part = 8;

}  // namespace

// Sequences that ran side by side may have left nodes with the same tokens, so this searches all.
PrefixTree::Match PrefixTree::find(std::span<const TokenId> tokens) {
  std::vector<Match> candidates;
  std::int64_t longest = 0;
  std::vector<PrefixNode*> open = root_.children;
  while (!open.empty()) {
    PrefixNode* node = open.back();
    open.pop_back();
    const std::int64_t common =
        std::ranges::mismatch(node->tokens, tokens.subspan(node->start)).in1 - node->tokens.begin();
    const auto lacks = [&](int pool) {
      return layout_.windows[pool] == 0 && node->pages[pool] == no_page;
    };
    bool is_broken = false;
    for (int pool = 0; pool < layout_.key_pools(); ++pool) is_broken = is_broken || lacks(pool);
    if (common == 0 || is_broken) continue;
    const std::int64_t length = node->start + common;
    longest = std::max(longest, length);
    for (const auto& [at, page] : node->bookmarks) {
      if (at <= length) candidates.push_back({node, at, page});
    }
    if (!layout_.has_states && common >= std::min(least_part, layout_.page_size)) {
      candidates.push_back({node, length});
    }
    if (common == layout_.page_size)
      open.insert(open.end(), node->children.begin(), node->children.end());
  }
  std::ranges::stable_sort(candidates, std::greater(), &Match::length);
  const auto best =
      std::ranges::find_if(candidates, [&](const Match& each) { return has_windows(each); });
  Match match = best != candidates.end() ? *best : Match{&root_};
  match.common = longest;
  return match;
}

bool PrefixTree::has_windows(const Match& match) const {
  for (int pool = 0; pool < layout_.key_pools(); ++pool) {
    const std::int64_t window = layout_.windows[pool];
    for (const PrefixNode* node = match.node; window > 0 && node != &root_; node = node->parent) {
      if (node->pages[pool] == no_page) return false;
      if (node->start <= match.length + 1 - window) break;
    }
  }
  return true;
}

PrefixNode* PrefixTree::add_child(PrefixNode* parent) {
  PrefixNode& node = nodes_.emplace_front();
  node.place = nodes_.begin();
  node.parent = parent;
  node.start = parent->start + std::ssize(parent->tokens);
  node.tokens.reserve(layout_.page_size);
  parent->children.push_back(&node);
  return &node;
}

void PrefixTree::prune(PrefixNode* node) {
  const auto is_gone = [](PageId page) { return page == no_page; };
  while (node != &root_ && node->visitors == 0 && node->children.empty() &&
         node->bookmarks.empty() && std::ranges::all_of(node->pages, is_gone)) {
    PrefixNode* parent = node->parent;
    std::erase(parent->children, node);
    nodes_.erase(node->place);
    node = parent;
  }
}

}  // namespace warploom::generate
