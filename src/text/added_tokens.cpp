#include "text/added_tokens.h"

#include <algorithm>

#include "text/unicode.h"

namespace warploom::text {

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  for (const AddedToken& token : tokens_) {
    size_ = std::max(size_, token.id + 1);
    by_id_[token.id] = &token;
    if (token.content.empty()) continue;
    by_content_[token.content] = &token;
    first_bytes_.set(static_cast<unsigned char>(token.content[0]));
    lengths_.insert(token.content.size());
  }
}

const AddedToken* AddedTokens::find(std::string_view content) const {
  const auto found = by_content_.find(content);
  return found == by_content_.end() ? nullptr : found->second;
}

const AddedToken* AddedTokens::find(TokenId id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

std::vector<AddedTokens::Piece> AddedTokens::split(std::string_view text,
                                                   bool match_special) const {
  std::vector<Piece> coarse;
  split_once(text, false, match_special, coarse);
  std::vector<Piece> pieces;
  for (const Piece& piece : coarse) {
    if (piece.token != nullptr) {
      pieces.push_back(piece);
    } else {
      split_once(piece.text, true, match_special, pieces);
    }
  }
  return pieces;
}

const AddedToken* AddedTokens::longest_at_start(std::string_view text, bool normalized) const {
  if (!first_bytes_[static_cast<unsigned char>(text[0])]) return nullptr;
  for (const std::size_t length : lengths_) {
    const AddedToken* token = find(text.substr(0, length));
    if (token != nullptr && token->normalized == normalized) return token;
  }
  return nullptr;
}

void AddedTokens::split_once(std::string_view text, bool normalized, bool match_special,
                             std::vector<Piece>& pieces) const {
  for (std::size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_at_start(text.substr(at), normalized);
    if (token == nullptr || (token->special && !match_special)) {
      at += token == nullptr ? 1 : token->content.size();
      continue;
    }
    const std::string_view before =
        token->strips_left ? trim_end(text.substr(0, at)) : text.substr(0, at);
    if (!before.empty()) pieces.push_back({before});
    pieces.push_back({.token = token});
    text.remove_prefix(at + token->content.size());
    if (token->strips_right) text = trim_start(text);
    at = 0;
  }
  if (!text.empty()) pieces.push_back({text});
}

}  // namespace warploom::text
