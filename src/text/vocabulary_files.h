#pragma once

// Tokenizers that were saved before there was a tokenizer.json. Their files do not name the stages.

#include "text/definition.h"

namespace warploom::text {

/// From vocab.json, merges.txt, and the files that list added and special tokens.
Definition read_gpt2_files(const Checkpoint& checkpoint);

/// From vocab.txt and those same lists.
Definition read_bert_files(const Checkpoint& checkpoint);

/// For read_outline.
std::string bert_outline(bool lowers, bool strips_accents, bool parts_ideographs);

/// From tokenizer_config.json or special_tokens_map.json.
TokenRoles read_token_roles(const Checkpoint& checkpoint);

}  // namespace warploom::text
