#include "warploom/tokenizer.h"

#include <algorithm>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/byte_level.h"
#include "text/definition.h"

namespace warploom {
namespace {

text::Definition read_definition(const Checkpoint& checkpoint) {
  if (const auto path = checkpoint.optional_file("tokenizer.json")) {
    return text::read_tokenizer_json(*path);
  }
  if (checkpoint.optional_file("vocab.json")) return text::read_vocabulary_files(checkpoint);
  fail(ErrorKind::not_found,
       "found no tokenizer for {}: it needs tokenizer.json, or vocab.json and merges.txt; for a "
       "fine-tune, copy them from its base model",
       checkpoint.name());
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(text::Definition definition)
      : origin(std::move(definition.origin)),
        added(std::move(definition.added)),
        stages(std::move(definition.stages)),
        bpe(std::move(definition.bpe), origin) {}

  std::string origin;
  text::AddedTokens added;
  std::vector<text::Stage> stages;
  text::Bpe bpe;
};

Tokenizer::Tokenizer(const Checkpoint& checkpoint)
    : parts_(std::make_shared<Parts>(read_definition(checkpoint))) {}

Tokenizer Tokenizer::read(const std::filesystem::path& path) {
  return Tokenizer(std::make_shared<Parts>(text::read_tokenizer_json(path)));
}

TokenId Tokenizer::size() const { return std::max(parts_->bpe.size(), parts_->added.size()); }

std::vector<TokenId> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  if (!is_utf8(text)) reject("the text to tokenize is not valid UTF-8");
  std::vector<TokenId> ids;
  for (const auto& piece : parts_->added.split(text, options.match_special)) {
    if (piece.token != nullptr) {
      ids.push_back(piece.token->id);
      continue;
    }
    for (const std::string& word : text::run_stages(parts_->stages, std::string(piece.text))) {
      parts_->bpe.encode(word, ids);
    }
  }
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, const DecodeOptions& options) const {
  return repair_utf8(decode_bytes(ids, options));
}

std::string Tokenizer::decode_bytes(std::span<const TokenId> ids,
                                    const DecodeOptions& options) const {
  std::string bytes;
  for (const TokenId id : ids) {
    const text::AddedToken* added = parts_->added.find(id);
    if (added == nullptr) {
      text::append_spelled_bytes(token(id), bytes);
    } else if (!added->special || !options.skip_special) {
      bytes += added->content;
    }
  }
  return bytes;
}

std::optional<TokenId> Tokenizer::find(std::string_view token) const {
  const text::AddedToken* added = parts_->added.find(token);
  return added != nullptr ? added->id : parts_->bpe.find(token);
}

TokenId Tokenizer::id(std::string_view token) const {
  if (const std::optional<TokenId> found = find(token)) return *found;
  fail(ErrorKind::not_found, "{} has no token \"{}\"", parts_->origin, token);
}

std::string_view Tokenizer::token(TokenId id) const {
  if (const text::AddedToken* added = parts_->added.find(id)) return added->content;
  if (const std::string* name = parts_->bpe.name(id)) return *name;
  reject("{} has no token with id {}; its largest id is {}", parts_->origin, id, size() - 1);
}

bool Tokenizer::is_special(TokenId id) const {
  const text::AddedToken* added = parts_->added.find(id);
  return added != nullptr && added->special;
}

}  // namespace warploom
