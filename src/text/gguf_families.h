#pragma once

// GGUF gives the stages of a byte-level tokenizer only as a name, in "tokenizer.ggml.pre".

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/stages.h"

namespace warploom::text {

struct Family {
  /// As a tokenizer.json without its vocabulary and merges.
  std::string outline() const;

  std::vector<std::string_view> names;
  std::vector<std::string> splits;  ///< Regular expressions. Each cuts what the last has left.
  bool whole_words_first = false;
  bool adds_begin = false;  ///< Unless the file says otherwise.
  bool composes = false;    ///< The text is put in NFC.
};

/// Throws for a name that is not known.
const Family& family_named(std::string_view name, std::string_view origin);

/// The name of a family that cuts words as `pre_tokenizer` does, if there is one.
std::optional<std::string_view> gguf_name_of(const PreTokenizer& pre_tokenizer,
                                             bool whole_words_first);

}  // namespace warploom::text
