#include "text/added_tokens.h"

#include <algorithm>

#include "base/utf8.h"
#include "text/limits.h"
#include "text/unicode.h"

namespace warploom::text {
namespace {

bool touches_a_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(last_character(before).code)) ||
         (!after.empty() && is_word_character(first_character(after).code));
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens, Normalizer normalizer)
    : tokens_(std::move(tokens)), normalizer_(std::move(normalizer)) {
  for (const AddedToken& token : tokens_) {
    size_ = std::max(size_, token.id + 1);
    by_id_[token.id] = &token;
    by_content_[token.content] = &token;
    (token.normalized ? as_normalized_ : as_written_).add(spelling(token), token);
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

std::vector<AddedTokens::Piece> AddedTokens::split(const MarkedText& text) const {
  std::vector<Piece> pieces;
  for (const Finder::Found& outer : as_written_.split(text)) {
    if (outer.token != nullptr) {
      pieces.push_back({.token = outer.token});
      continue;
    }
    const MarkedText normal = normalize(text.slice(outer.start, outer.length));
    for (const Finder::Found& inner : as_normalized_.split(normal)) {
      pieces.push_back({std::string(normal.bytes().substr(inner.start, inner.length)), inner.token,
                        outer.start == 0 && inner.start == 0});
    }
  }
  return pieces;
}

MarkedText AddedTokens::normalize(const MarkedText& text) const {
  const std::string normal = normalizer_(text.bytes());
  if (!as_normalized_.has_special()) return MarkedText(normal);
  // A run of like marks ends where the text up to its end does, once that is normalized.
  MarkedText marked;
  for (std::size_t start = 0, end = 0; start < text.size(); start = end) {
    end = text.end_of_run(start);
    const std::size_t stop =
        end == text.size() ? normal.size() : normalizer_(text.bytes().substr(0, end)).size();
    if (stop <= marked.size()) continue;
    marked.append(MarkedText(std::string_view(normal).substr(marked.size(), stop - marked.size()),
                             text.is_plain(start)));
  }
  return marked;
}

void AddedTokens::Finder::add(std::string spelling, const AddedToken& token) {
  if (spelling.size() > max_token_bytes) {
    fail(ErrorKind::unsupported, "the added token {} has {} bytes, and the limit is {}", token.id,
         spelling.size(), max_token_bytes);
  }
  // GGUF may name a token by part of a character, and a match of that would cut one in two.
  if (spelling.empty() || !is_utf8(spelling)) return;
  first_bytes_.set(static_cast<unsigned char>(spelling[0]));
  lengths_.insert(spelling.size());
  has_special_ |= token.special;
  tokens_[std::move(spelling)] = &token;
}

AddedTokens::Finder::Found AddedTokens::Finder::longest_at(std::string_view text,
                                                           std::size_t at) const {
  if (!first_bytes_[static_cast<unsigned char>(text[at])]) return {};
  for (const std::size_t length : lengths_) {
    const auto found = tokens_.find(text.substr(at, length));
    if (found != tokens_.end()) return {at, found->first.size(), found->second};
  }
  return {};
}

std::vector<AddedTokens::Finder::Found> AddedTokens::Finder::split(const MarkedText& text) const {
  const std::string_view bytes = text.bytes();
  std::vector<Found> parts;
  std::size_t done = 0;
  for (std::size_t at = 0; at < bytes.size();) {
    const Found found = longest_at(bytes, at);
    if (found.token == nullptr) {
      ++at;
      continue;
    }
    const AddedToken& token = *found.token;
    at += found.length;
    if (token.special && text.has_plain(found.start, found.length)) continue;
    if (token.whole_word && touches_a_word(bytes.substr(0, found.start), bytes.substr(at)))
      continue;

    std::string_view before = bytes.substr(done, std::max(done, found.start) - done);
    if (token.strips_left) before = trim_end(before);
    if (!before.empty()) parts.push_back({done, before.size()});
    parts.push_back(found);
    done = std::max(done, at);
    if (token.strips_right) done = bytes.size() - trim_start(bytes.substr(done)).size();
  }
  if (done < bytes.size()) parts.push_back({done, bytes.size() - done});
  return parts;
}

}  // namespace warploom::text
