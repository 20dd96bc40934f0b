#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/stages.h"
#include "warploom/checkpoint.h"
#include "warploom/tokenizer.h"

namespace warploom::text {

/// A token that is found in the text as it is spelled, before any stage runs.
struct AddedToken {
  std::string content;
  TokenId id = 0;
  bool special = false;
  bool normalized = false;   ///< Looked for only in the text that the other added tokens leave.
  bool strips_left = false;  ///< Swallows the white space before it.
  bool strips_right = false;
};

/// Pairs of tokens, earliest merge first, packed into one string.
class MergeList {
 public:
  /// Adds a left part, and the next time its right part.
  void add_part(std::string_view part) {
    text_ += part;
    bounds_.push_back(text_.size());
  }
  bool lacks_a_part() const { return bounds_.size() % 2 == 0; }

  int size() const { return static_cast<int>((bounds_.size() - 1) / 2); }
  std::size_t left_length(int rank) const { return bounds_[2 * rank + 1] - bounds_[2 * rank]; }
  std::string_view joined(int rank) const {
    return {text_.data() + bounds_[2 * rank], text_.data() + bounds_[2 * rank + 2]};
  }

 private:
  std::string text_;
  std::vector<std::size_t> bounds_{0};
};

struct BpeDefinition {
  std::vector<std::optional<std::string>> names;  ///< By id; a vocabulary may have gaps.
  MergeList merges;
  bool whole_words_first = false;  ///< A word that is itself a token skips the merges.
};

/// A tokenizer as its files describe it.
struct Definition {
  std::string origin;
  std::vector<AddedToken> added;
  std::vector<Stage> stages;
  BpeDefinition bpe;
};

Definition read_tokenizer_json(const std::filesystem::path& path);

/// From vocab.json, merges.txt, and the files that list added and special tokens.
Definition read_vocabulary_files(const Checkpoint& checkpoint);

}  // namespace warploom::text
