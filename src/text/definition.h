#pragma once

#include <filesystem>
#include <optional>
#include <string>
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

struct BpeDefinition {
  std::vector<std::optional<std::string>> names;  ///< By id; a vocabulary may have gaps.
  std::vector<std::string> merges;  ///< Left part, right part, and so on, first merge first.
  bool whole_words_first = false;   ///< A word that is itself a token skips the merges.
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
