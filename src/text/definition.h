#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/decoder.h"
#include "text/frame.h"
#include "text/stages.h"
#include "text/unigram.h"
#include "text/word_piece.h"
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
  NameList names;

  enum class Model { bpe, word_piece, unigram } model = Model::bpe;
  BpeDefinition bpe;
  WordPieceDefinition word_piece;
  UnigramDefinition unigram;

  Frame frame;
  Decoder decoder;

  TokenRoles roles;
  std::vector<TokenId> other_ends;  ///< Tokens besides "eos_token" that end a text or a turn.

  /// The tokenizer.json, if there is one, with its vocabulary and merges emptied.
  std::string outline;
};

/// From tokenizer.json, or from the files in vocabulary_files.h.
Definition read_tokenizer_files(const Checkpoint& checkpoint);
Definition read_tokenizer_json(const std::filesystem::path& path);

/// Fills in the stages, the options of the model and the added tokens. Every source of tokenizers
/// says what it needs as such an outline, so the stages have one reader.
void read_outline(std::string_view outline, Definition& definition);

/// Reads the vocabulary at `vocabulary_path` of a JSON file, and any merges. Gives all the rest.
std::string read_tables(const std::filesystem::path& path, std::string_view vocabulary_path,
                        Definition& definition);

AddedToken read_added_token(const Config& entry, std::int64_t id);

}  // namespace warploom::text
