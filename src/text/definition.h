#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/decoder.h"
#include "text/stages.h"
#include "warploom/checkpoint.h"

namespace warploom::text {

/// The names of the tokens that play a part, under keys such as "bos_token" and "eos_token".
using TokenRoles = std::map<std::string, std::string>;

/// A tokenizer as its files describe it.
struct Definition {
  std::string origin;
  std::vector<AddedToken> added;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  BpeDefinition bpe;
  Frame frame;
  Decoder decoder;

  TokenRoles roles;
  std::vector<TokenId> other_ends;  ///< Tokens besides "eos_token" that end a text or a turn.

  /// The tokenizer.json, if there is one, with its vocabulary and merges emptied.
  std::string outline;
};

/// From tokenizer.json, or from vocab.json and merges.txt.
Definition read_tokenizer_files(const Checkpoint& checkpoint);
Definition read_tokenizer_json(const std::filesystem::path& path);

/// Fills in the stages, the options of BPE and the added tokens. Every source of tokenizers says
/// what it needs as such an outline, so the stages have one reader.
void read_outline(std::string_view outline, Definition& definition);

/// From tokenizer_config.json or special_tokens_map.json.
TokenRoles read_token_roles(const Checkpoint& checkpoint);

}  // namespace warploom::text
