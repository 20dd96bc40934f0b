#include "text/bpe.h"

#include <algorithm>
#include <functional>
#include <queue>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/byte_level.h"
#include "text/limits.h"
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

/// `ends` says where in `text` each one stops.
std::vector<Symbol> link_symbols(std::string_view text, const std::vector<std::size_t>& ends) {
  std::vector<Symbol> symbols;
  symbols.reserve(ends.size());
  std::size_t start = 0;
  for (const std::size_t end : ends) {
    const int at = static_cast<int>(symbols.size());
    symbols.push_back({text.substr(start, end - start), at - 1, at + 1});
    start = end;
  }
  symbols.back().next = none;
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

Bpe::Bpe(BpeDefinition definition, const Vocabulary& vocabulary, std::string origin)
    : definition_(std::move(definition)), vocabulary_(vocabulary), origin_(std::move(origin)) {
  if (definition_.merges.lacks_a_part()) {
    fail(ErrorKind::bad_data, "{}: a merge is not two tokens", origin_);
  }
  if (std::max(definition_.unknown.size(), definition_.word_end.size()) > max_token_bytes) {
    fail(ErrorKind::unsupported, "{}: the unknown token or the words' suffix is over {} bytes long",
         origin_, max_token_bytes);
  }
}

void Bpe::encode(std::string_view word, std::vector<TokenId>& ids) const {
  if (word.empty()) return;
  if (definition_.whole_words_first) {
    if (const std::optional<TokenId> id = vocabulary_.find(word)) return ids.push_back(*id);
  }
  const Start start = starting_tokens(word);
  if (start.ends.empty()) return;
  std::vector<Symbol> symbols = link_symbols(start.names, start.ends);
  merge_all(symbols, std::bind_front(&Bpe::rank_of, this));
  for (int at = 0; at != none; at = symbols[at].next) {
    const std::optional<TokenId> id = vocabulary_.find(symbols[at].text);
    if (!id) {
      fail(ErrorKind::bad_data, "the vocabulary of {} lacks \"{}\", which this text needs", origin_,
           repair_utf8(symbols[at].text));
    }
    ids.push_back(*id);
  }
}

Bpe::Start Bpe::starting_tokens(std::string_view word) const {
  Start start;
  const auto add = [&](std::string_view name) {
    start.ends.push_back(start.names.append(name).size());
  };
  const auto has_token = [&](char byte) { return vocabulary_.find(byte_name(byte)).has_value(); };
  bool after_unknown = false;
  while (!word.empty()) {
    std::string character(word.substr(0, first_character(word).length));
    word.remove_prefix(character.size());
    if (word.empty()) character += definition_.word_end;
    const bool fuses = std::exchange(after_unknown, false) && definition_.fuses_unknowns;
    if (vocabulary_.find(character)) {
      add(character);
    } else if (definition_.byte_fallback && std::ranges::all_of(character, has_token)) {
      for (const char byte : character) add(byte_name(byte));
    } else {
      // With no token for the unknown, the reference leaves the character out.
      if (!definition_.unknown.empty() && !fuses) add(definition_.unknown);
      after_unknown = true;
    }
  }
  return start;
}

std::optional<int> Bpe::rank_of(std::string_view joined, std::size_t left_length) const {
  if (const std::vector<int>& ranks = definition_.token_ranks; !ranks.empty()) {
    const std::optional<TokenId> id = vocabulary_.find(joined);
    return id && ranks[*id] != BpeDefinition::never ? std::optional(ranks[*id]) : std::nullopt;
  }
  const MergeList& merges = definition_.merges;
  const auto is_merge = [&](std::string_view text, std::size_t cut) {
    return [&, text, cut](int rank) {
      return merges.left_length(rank) == cut && merges.joined(rank) == text;
    };
  };
  std::call_once(merges_indexed_, [&] {
    merge_index_ = HashIndex(merges.size());
    // Backwards, because a merge that is listed twice has its later rank in the reference.
    for (int rank = merges.size() - 1; rank >= 0; --rank) {
      merge_index_.insert(hash_of(merges.joined(rank)), rank,
                          is_merge(merges.joined(rank), merges.left_length(rank)));
    }
  });
  return merge_index_.find(hash_of(joined), is_merge(joined, left_length));
}

}  // namespace warploom::text
