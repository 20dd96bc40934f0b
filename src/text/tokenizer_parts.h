#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/definition.h"
#include "text/marked_text.h"
#include "text/piece_cache.h"
#include "warploom/tokenizer.h"

namespace warploom {

struct Tokenizer::Parts {
  explicit Parts(text::Definition definition);

  /// Appends the ids of the text alone. With `will_recur`, what lies between its added tokens is
  /// remembered.
  void encode(const text::MarkedText& text, std::vector<TokenId>& ids,
              bool will_recur = false) const;

  /// Feeds one token to a pass of `decoder`, and returns the bytes that are then ready.
  std::string decode(TokenId id, const DecodeOptions& options, text::Decoding& decoding) const;

  std::string_view name(TokenId id) const;

  std::string origin;
  text::AddedTokens added;
  text::PreTokenizer pre_tokenizer;
  text::Vocabulary vocabulary;
  std::unique_ptr<const text::SubwordModel> model;
  text::Frame frame;
  text::Decoder decoder;
  text::TokenRoles roles;
  std::vector<TokenId> other_ends;
  mutable text::PieceCache recurring;
};

}  // namespace warploom
