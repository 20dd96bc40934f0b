#include "text/word_piece.h"

#include <algorithm>

#include "base/fail.h"
#include "text/limits.h"
#include "text/unicode.h"

namespace warploom::text {

WordPiece::WordPiece(WordPieceDefinition definition, const Vocabulary& vocabulary,
                     std::string_view origin)
    : definition_(std::move(definition)), vocabulary_(vocabulary) {
  if (definition_.prefix.size() > max_token_bytes ||
      definition_.longest_word > std::int64_t{max_token_bytes}) {
    fail(ErrorKind::unsupported, "{}: the subwords' prefix or the longest word is over {} long",
         origin, max_token_bytes);
  }
  const std::optional<TokenId> unknown = vocabulary.find(definition_.unknown);
  if (!unknown) {
    fail(ErrorKind::bad_data, "the vocabulary of {} lacks its unknown token \"{}\"", origin,
         definition_.unknown);
  }
  unknown_ = *unknown;
}

void WordPiece::encode(std::string_view word, std::vector<TokenId>& ids) const {
  const auto characters = std::ranges::count_if(word, [](char c) { return (c & 0xC0) != 0x80; });
  const std::size_t first = ids.size();
  if (characters <= definition_.longest_word && encode_known(word, ids)) return;
  ids.resize(first);
  ids.push_back(unknown_);
}

bool WordPiece::encode_known(std::string_view word, std::vector<TokenId>& ids) const {
  std::string name;
  for (std::string_view prefix; !word.empty(); prefix = definition_.prefix) {
    name.assign(prefix).append(word);
    std::optional<TokenId> id;
    while (!(id = vocabulary_.find(name))) {
      name.resize(name.size() - last_character(name).length);
      if (name.size() <= prefix.size()) return false;
    }
    ids.push_back(*id);
    word.remove_prefix(name.size() - prefix.size());
  }
  return true;
}

}  // namespace warploom::text
