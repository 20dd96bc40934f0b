#include "text/bpe.h"

#include <functional>
#include <queue>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/unicode.h"

namespace warploom::text {
namespace {

constexpr int none = -1;

/// A stretch of a word, in a linked list.
struct Symbol {
  std::string_view text;
  int previous;
  int next;
};

std::size_t hash_of(std::string_view text) { return std::hash<std::string_view>{}(text); }

std::vector<Symbol> characters_of(std::string_view word) {
  std::vector<Symbol> symbols;
  for (int at = 0; !word.empty(); ++at) {
    const std::size_t length = first_character(word).length;
    symbols.push_back({word.substr(0, length), at - 1, length < word.size() ? at + 1 : none});
    word.remove_prefix(length);
  }
  return symbols;
}

/// Applies the earliest merge, the leftmost among equals, until none is left. A queue keeps long
/// words cheap.
template <typename RankOf>
void merge_all(std::vector<Symbol>& symbols, RankOf rank_of) {
  const auto joined = [&](const Symbol& left) {
    return std::string_view(left.text.data(), left.text.size() + symbols[left.next].text.size());
  };
  const auto rank_at = [&](int at) -> std::optional<int> {
    if (at == none || symbols[at].next == none) return std::nullopt;
    return rank_of(joined(symbols[at]), symbols[at].text.size());
  };
  using Candidate = std::pair<int, int>;  // The rank, and the position of the left symbol.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto offer = [&](int at) {
    if (const std::optional<int> rank = rank_at(at)) queue.emplace(*rank, at);
  };

  for (int at = 0; at < std::ssize(symbols); ++at) offer(at);
  while (!queue.empty()) {
    const auto [rank, at] = queue.top();
    queue.pop();
    if (rank_at(at) != rank) continue;  // One side has changed since the offer.
    Symbol& left = symbols[at];
    left.text = joined(left);
    left.next = std::exchange(symbols[left.next].next, none);
    if (left.next != none) symbols[left.next].previous = at;
    offer(left.previous);
    offer(at);
  }
}

}  // namespace

Bpe::Bpe(BpeDefinition definition, std::string origin)
    : definition_(std::move(definition)), origin_(std::move(origin)) {
  if (definition_.names.empty()) fail(ErrorKind::bad_data, "{} has no vocabulary", origin_);
  if (definition_.merges.lacks_a_part()) {
    fail(ErrorKind::bad_data, "{}: a merge is not two tokens", origin_);
  }
}

const std::string* Bpe::name(TokenId id) const {
  return id >= 0 && id < size() && definition_.names[id] ? &*definition_.names[id] : nullptr;
}

std::optional<TokenId> Bpe::find(std::string_view name) const {
  const auto& names = definition_.names;
  std::call_once(names_indexed_, [&] {
    name_index_ = HashIndex(names.size());
    for (TokenId id = 0; id < size(); ++id) {
      if (names[id]) name_index_.insert(hash_of(*names[id]), id);
    }
  });
  return name_index_.find(hash_of(name), [&](TokenId id) { return names[id] == name; });
}

void Bpe::encode(std::string_view word, std::vector<TokenId>& ids) const {
  if (word.empty()) return;
  if (definition_.whole_words_first) {
    if (const std::optional<TokenId> id = find(word)) return ids.push_back(*id);
  }
  std::vector<Symbol> symbols = characters_of(word);
  merge_all(symbols, std::bind_front(&Bpe::rank_of, this));
  for (int at = 0; at != none; at = symbols[at].next) {
    const std::optional<TokenId> id = find(symbols[at].text);
    if (!id) {
      fail(ErrorKind::bad_data, "the vocabulary of {} lacks \"{}\", which this text needs", origin_,
           repair_utf8(symbols[at].text));
    }
    ids.push_back(*id);
  }
}

std::optional<int> Bpe::rank_of(std::string_view joined, std::size_t left_length) const {
  const MergeList& merges = definition_.merges;
  std::call_once(merges_indexed_, [&] {
    merge_index_ = HashIndex(merges.size());
    // Backwards, because a merge that is listed twice has its later rank in the reference.
    for (int rank = merges.size() - 1; rank >= 0; --rank) {
      merge_index_.insert(hash_of(merges.joined(rank)), rank);
    }
  });
  return merge_index_.find(hash_of(joined), [&](int rank) {
    return merges.left_length(rank) == left_length && merges.joined(rank) == joined;
  });
}

}  // namespace warploom::text
