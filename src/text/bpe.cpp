#include "text/bpe.h"

#include <functional>
#include <queue>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/unicode.h"

namespace warploom::text {
namespace {

constexpr int none = -1;

/// One token of a word, in a linked list. A symbol that was merged into its left has id `none`.
struct Symbol {
  TokenId id;
  int previous;
  int next;
};

std::uint64_t pair_key(TokenId left, TokenId right) {
  return std::uint64_t{static_cast<std::uint32_t>(left)} << 32 | static_cast<std::uint32_t>(right);
}

}  // namespace

Bpe::Bpe(BpeDefinition definition, std::string origin)
    : definition_(std::move(definition)), origin_(std::move(origin)) {
  if (definition_.names.empty()) fail(ErrorKind::bad_data, "{} has no vocabulary", origin_);
  if (definition_.merges.size() % 2 != 0) {
    fail(ErrorKind::bad_data, "{}: a merge is not two tokens", origin_);
  }
}

const std::string* Bpe::name(TokenId id) const {
  return id >= 0 && id < size() && definition_.names[id] ? &*definition_.names[id] : nullptr;
}

std::optional<TokenId> Bpe::find(std::string_view name) const {
  std::call_once(ids_built_, [&] {
    ids_.reserve(definition_.names.size());
    for (TokenId id = 0; id < size(); ++id) {
      if (definition_.names[id]) ids_[*definition_.names[id]] = id;
    }
  });
  const auto found = ids_.find(name);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

void Bpe::encode(std::string_view word, std::vector<TokenId>& ids) const {
  if (word.empty()) return;
  if (definition_.whole_words_first || first_character(word).length == word.size()) {
    if (const std::optional<TokenId> id = find(word)) return ids.push_back(*id);
  }
  prepare_merges();
  std::vector<Symbol> symbols;
  for (int at = 0; !word.empty(); ++at) {
    const std::size_t length = first_character(word).length;
    symbols.push_back(
        {require(word.substr(0, length)), at - 1, length < word.size() ? at + 1 : none});
    word.remove_prefix(length);
  }

  // The earliest merge goes first, and the leftmost among equals. A queue keeps long words cheap.
  using Candidate = std::pair<int, int>;  // The rank, and the position of the left symbol.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto merge_at = [&](int at) -> const Merge* {
    if (at == none || symbols[at].next == none) return nullptr;
    return merge_of(symbols[at].id, symbols[symbols[at].next].id);
  };
  const auto offer = [&](int at) {
    if (const Merge* merge = merge_at(at)) queue.emplace(merge->rank, at);
  };
  for (int at = 0; at < std::ssize(symbols); ++at) offer(at);
  while (!queue.empty()) {
    const auto [rank, at] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;  // A side has changed since the offer.
    Symbol& left = symbols[at];
    Symbol& right = symbols[left.next];
    left.id = merge->result;
    left.next = right.next;
    right.id = none;
    if (left.next != none) symbols[left.next].previous = at;
    offer(left.previous);
    offer(at);
  }
  for (int at = 0; at != none; at = symbols[at].next) ids.push_back(symbols[at].id);
}

TokenId Bpe::require(std::string_view name) const {
  if (const std::optional<TokenId> id = find(name)) return *id;
  fail(ErrorKind::bad_data, "the vocabulary of {} lacks \"{}\", which encoding needs", origin_,
       repair_utf8(name));
}

void Bpe::prepare_merges() const {
  const std::scoped_lock lock(merges_mutex_);
  const std::vector<std::string>& parts = definition_.merges;
  if (!merges_.empty() || parts.empty()) return;
  std::unordered_map<std::uint64_t, Merge> merges(parts.size() / 2);
  for (std::size_t i = 0; i < parts.size(); i += 2) {
    const std::uint64_t key = pair_key(require(parts[i]), require(parts[i + 1]));
    merges[key] = {static_cast<int>(i / 2), require(parts[i] + parts[i + 1])};
  }
  merges_ = std::move(merges);
}

const Bpe::Merge* Bpe::merge_of(TokenId left, TokenId right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

}  // namespace warploom::text
