#pragma once

// A vocabulary and its merges hold up to a million short strings, so they are kept packed.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/tokenizer.h"

namespace warploom::text {

/// Tables are indexed by id, so a wild id must not size them: this throws for one.
TokenId checked_id(std::int64_t id, std::string_view token, std::string_view origin);

/// The names of tokens, by id. A vocabulary may have gaps.
class NameList {
 public:
  void set(TokenId id, std::string_view name);

  TokenId size() const { return static_cast<TokenId>(places_.size()); }

  std::optional<std::string_view> operator[](TokenId id) const {
    if (id < 0 || id >= size() || places_[id].length < 0) return std::nullopt;
    return std::string_view(text_.data() + places_[id].start, places_[id].length);
  }

  /// By a pass over all of them.
  std::optional<TokenId> search(std::string_view name) const;

 private:
  struct Place {
    std::int32_t start = 0;
    std::int32_t length = -1;
  };

  std::string text_;
  std::vector<Place> places_;
};

/// Pairs of tokens, earliest merge first.
class MergeList {
 public:
  /// Adds a left part, and the next time its right part.
  void add_part(std::string_view part);
  bool lacks_a_part() const { return bounds_.size() % 2 == 0; }

  /// `line` is the two parts with a space between them.
  void add_line(std::string_view line, std::string_view origin);

  int size() const { return static_cast<int>((bounds_.size() - 1) / 2); }
  std::size_t left_length(int rank) const { return bounds_[2 * rank + 1] - bounds_[2 * rank]; }
  std::string_view joined(int rank) const {
    return {text_.data() + bounds_[2 * rank], text_.data() + bounds_[2 * rank + 2]};
  }

 private:
  std::string text_;
  std::vector<std::int32_t> bounds_{0};
};

}  // namespace warploom::text
