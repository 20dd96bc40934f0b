#include "text/vocabulary.h"

#include "base/fail.h"

namespace warploom::text {

Vocabulary::Vocabulary(NameList names, std::string_view origin) : names_(std::move(names)) {
  if (size() == 0) fail(ErrorKind::bad_data, "{} has no vocabulary", origin);
}

std::optional<TokenId> Vocabulary::find(std::string_view name) const {
  std::call_once(indexed_, [&] {
    index_ = HashIndex(size());
    for (TokenId id = 0; id < size(); ++id) {
      if (!names_[id]) continue;
      index_.insert(hash_of(*names_[id]), id,
                    [&](TokenId other) { return names_[other] == names_[id]; });
    }
  });
  return index_.find(hash_of(name), [&](TokenId id) { return names_[id] == name; });
}

}  // namespace warploom::text
