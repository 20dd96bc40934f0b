#include "text/unigram.h"

#include <algorithm>

#include "base/fail.h"
#include "text/byte_level.h"
#include "text/limits.h"
#include "text/unicode.h"

namespace warploom::text {

Unigram::Unigram(UnigramDefinition definition, const Vocabulary& vocabulary,
                 const AddedTokens& added, std::string_view origin)
    : definition_(std::move(definition)), vocabulary_(vocabulary), is_special_(vocabulary.size()) {
  if (std::ssize(definition_.scores) != vocabulary.size()) {
    fail(ErrorKind::bad_data, "{} has {} scores for {} tokens", origin, definition_.scores.size(),
         vocabulary.size());
  }
  if (definition_.unknown < 0 || definition_.unknown >= vocabulary.size()) {
    fail(ErrorKind::unsupported, "{}: a Unigram model needs the id of its unknown token", origin);
  }
  for (TokenId id = 0; id < vocabulary.size(); ++id) {
    const AddedToken* token = added.find(id);
    is_special_[id] = id == definition_.unknown || (token != nullptr && token->special);
    longest_ = std::max(longest_, vocabulary.name(id).value_or("").size());
  }
  if (longest_ > max_token_bytes) {
    fail(ErrorKind::unsupported, "{} has a token of over {} bytes", origin, max_token_bytes);
  }
  constexpr double penalty = 10;  // SentencePiece's.
  unknown_score_ = std::ranges::min(definition_.scores) - penalty;
}

std::vector<Unigram::Link> Unigram::best_cuts(std::string_view word) const {
  std::vector<Link> links(word.size() + 1);
  for (std::size_t start = 0, first = 0; start < word.size(); start += first) {
    const auto offer = [&](std::size_t length, TokenId id, double score) {
      Link& link = links[start + length];
      score += links[start].score;
      if (link.length == 0 || score > link.score) link = {score, length, id};
    };
    const std::string_view rest = word.substr(start);
    first = first_character(rest).length;
    for (std::size_t length = first;; length += first_character(rest.substr(length)).length) {
      const std::optional<TokenId> id = vocabulary_.find(rest.substr(0, length));
      if (id && !is_special_[*id]) {
        offer(length, *id, definition_.scores[*id]);
      } else if (length == first) {
        offer(length, static_cast<TokenId>(definition_.unknown), unknown_score_);
      }
      if (length >= std::min(rest.size(), longest_)) break;
    }
  }
  return links;
}

void Unigram::encode(std::string_view word, std::vector<TokenId>& ids) const {
  const std::vector<Link> links = best_cuts(word);
  std::vector<Link> path;
  for (std::size_t end = word.size(); end > 0; end -= links[end].length) {
    const Link& link = links[end];
    if (link.id == definition_.unknown && !path.empty() && path.back().id == link.id) {
      path.back().length += link.length;
    } else {
      path.push_back(link);
    }
  }
  for (auto link = path.rbegin(); link != path.rend(); word.remove_prefix(link++->length)) {
    if (link->id == definition_.unknown) {
      encode_unknown(word.substr(0, link->length), ids);
    } else {
      ids.push_back(link->id);
    }
  }
}

void Unigram::encode_unknown(std::string_view text, std::vector<TokenId>& ids) const {
  const auto token_of = [&](char byte) { return vocabulary_.find(byte_name(byte)); };
  if (!definition_.byte_fallback ||
      !std::ranges::all_of(text, [&](char byte) { return token_of(byte).has_value(); })) {
    return ids.push_back(static_cast<TokenId>(definition_.unknown));
  }
  for (const char byte : text) ids.push_back(*token_of(byte));
}

}  // namespace warploom::text
