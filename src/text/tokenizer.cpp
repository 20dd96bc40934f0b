#include "warploom/tokenizer.h"

#include <algorithm>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/gguf_import.h"
#include "text/tokenizer_parts.h"

namespace warploom {

Tokenizer::Parts::Parts(text::Definition definition)
    : origin(std::move(definition.origin)),
      added(std::move(definition.added), std::move(definition.normalizer)),
      pre_tokenizer(std::move(definition.pre_tokenizer)),
      vocabulary(std::move(definition.names), origin),
      frame(std::move(definition.frame)),
      decoder(std::move(definition.decoder)),
      roles(std::move(definition.roles)),
      other_ends(std::move(definition.other_ends)) {
  using enum text::Definition::Model;
  if (definition.model == word_piece) {
    model = std::make_unique<text::WordPiece>(std::move(definition.word_piece), vocabulary, origin);
  } else if (definition.model == unigram) {
    model =
        std::make_unique<text::Unigram>(std::move(definition.unigram), vocabulary, added, origin);
  } else {
    model = std::make_unique<text::Bpe>(std::move(definition.bpe), vocabulary, origin);
  }
}

void Tokenizer::Parts::encode(const text::MarkedText& text, std::vector<TokenId>& ids,
                              bool will_recur) const {
  if (!is_utf8(text.bytes())) reject("the text to tokenize is not valid UTF-8");
  for (const auto& piece : added.split(text)) {
    const auto encode_words = [&] {
      pre_tokenizer(piece.text, piece.opens,
                    [&](std::string_view word) { model->encode(word, ids); });
    };
    if (piece.token != nullptr) {
      ids.push_back(piece.token->id);
    } else if (will_recur && !piece.opens) {
      recurring.append(piece.text, ids, encode_words);
    } else {
      encode_words();
    }
  }
}

std::string Tokenizer::Parts::decode(TokenId id, const DecodeOptions& options,
                                     text::Decoding& decoding) const {
  const text::AddedToken* token = added.find(id);
  if (token == nullptr) return decoding.push(name(id), false);
  if (token->special && options.skip_special) return {};
  return decoding.push(added.spelling(*token), true);
}

std::string_view Tokenizer::Parts::name(TokenId id) const {
  if (const text::AddedToken* token = added.find(id)) return token->content;
  if (const std::optional<std::string_view> known = vocabulary.name(id)) return *known;
  reject("{} has no token with id {}; its largest id is {}", origin, id,
         std::max(vocabulary.size(), added.size()) - 1);
}

Tokenizer::Tokenizer(const Checkpoint& checkpoint)
    : parts_(std::make_shared<Parts>(text::read_definition(checkpoint))) {}

Tokenizer Tokenizer::read(const std::filesystem::path& path) {
  return Tokenizer(std::make_shared<Parts>(text::read_tokenizer_json(path)));
}

TokenId Tokenizer::size() const {
  return std::max(parts_->vocabulary.size(), parts_->added.size());
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  std::vector<TokenId> ids;
  parts_->encode(text::MarkedText(text, !options.match_special), ids);
  return options.add_special ? frame(ids) : ids;
}

std::vector<TokenId> Tokenizer::frame(std::span<const TokenId> text) const {
  std::vector<TokenId> ids = parts_->frame.before;
  ids.insert(ids.end(), text.begin(), text.end());
  ids.insert(ids.end(), parts_->frame.after.begin(), parts_->frame.after.end());
  return ids;
}

TypedTokens Tokenizer::frame(std::span<const TokenId> first,
                             std::span<const TokenId> second) const {
  using Item = text::Frame::Item;
  if (parts_->frame.pair.empty()) {
    fail(ErrorKind::unsupported, "{} does not say how to join two texts", parts_->origin);
  }
  TypedTokens pair;
  for (const Item& item : parts_->frame.pair) {
    const std::span<const TokenId> ids = item.id == Item::first_text    ? first
                                         : item.id == Item::second_text ? second
                                                                        : std::span(&item.id, 1);
    pair.ids.insert(pair.ids.end(), ids.begin(), ids.end());
    pair.types.resize(pair.ids.size(), item.type);
  }
  return pair;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, const DecodeOptions& options) const {
  return repair_utf8(decode_bytes(ids, options));
}

std::string Tokenizer::decode_bytes(std::span<const TokenId> ids,
                                    const DecodeOptions& options) const {
  text::Decoding decoding(parts_->decoder);
  std::string bytes;
  for (const TokenId id : ids) bytes += parts_->decode(id, options, decoding);
  return bytes += decoding.finish();
}

std::optional<TokenId> Tokenizer::find(std::string_view token) const {
  const text::AddedToken* added = parts_->added.find(token);
  return added != nullptr ? added->id : parts_->vocabulary.find(token);
}

TokenId Tokenizer::id(std::string_view token) const {
  if (const std::optional<TokenId> found = find(token)) return *found;
  fail(ErrorKind::not_found, "{} has no token \"{}\"", parts_->origin, token);
}

std::string_view Tokenizer::token(TokenId id) const { return parts_->name(id); }

bool Tokenizer::is_special(TokenId id) const {
  const text::AddedToken* added = parts_->added.find(id);
  return added != nullptr && added->special;
}

std::optional<TokenId> Tokenizer::begin_token() const {
  const auto role = parts_->roles.find("bos_token");
  if (role == parts_->roles.end()) return std::nullopt;
  return id(role->second);
}

std::vector<TokenId> Tokenizer::end_tokens() const {
  std::vector<TokenId> ids;
  const auto role = parts_->roles.find("eos_token");
  if (role != parts_->roles.end()) ids.push_back(id(role->second));
  for (const TokenId other : parts_->other_ends) {
    if (std::ranges::find(ids, other) == ids.end()) ids.push_back(other);
  }
  return ids;
}

struct TextStream::State {
  std::shared_ptr<const Tokenizer::Parts> parts;
  DecodeOptions options;
  text::Decoding decoding{parts->decoder};
};

TextStream::TextStream(Tokenizer tokenizer, const DecodeOptions& options,
                       std::span<const TokenId> context)
    : state_(new State{std::move(tokenizer.parts_), options}) {
  for (const TokenId id : context) push(id);
}

TextStream::TextStream(TextStream&& other) noexcept = default;
TextStream& TextStream::operator=(TextStream&& other) noexcept = default;
TextStream::~TextStream() = default;

std::string TextStream::push(TokenId id) {
  return repair_utf8(state_->parts->decode(id, state_->options, state_->decoding));
}

std::string TextStream::finish() { return repair_utf8(state_->decoding.finish()); }

}  // namespace warploom
