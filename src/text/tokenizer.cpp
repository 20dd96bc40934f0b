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
      bpe(std::move(definition.bpe), origin),
      frame(std::move(definition.frame)),
      decoder(std::move(definition.decoder)),
      roles(std::move(definition.roles)),
      other_ends(std::move(definition.other_ends)) {}

void Tokenizer::Parts::encode(const text::MarkedText& text, std::vector<TokenId>& ids,
                              bool will_recur) const {
  if (!is_utf8(text.bytes())) reject("the text to tokenize is not valid UTF-8");
  for (const auto& piece : added.split(text)) {
    const auto encode_words = [&] {
      pre_tokenizer(piece.text, piece.opens, [&](std::string_view word) { bpe.encode(word, ids); });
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
  if (const std::optional<std::string_view> known = bpe.name(id)) return *known;
  reject("{} has no token with id {}; its largest id is {}", origin, id,
         std::max(bpe.size(), added.size()) - 1);
}

Tokenizer::Tokenizer(const Checkpoint& checkpoint)
    : parts_(std::make_shared<Parts>(text::read_definition(checkpoint))) {}

Tokenizer Tokenizer::read(const std::filesystem::path& path) {
  return Tokenizer(std::make_shared<Parts>(text::read_tokenizer_json(path)));
}

TokenId Tokenizer::size() const { return std::max(parts_->bpe.size(), parts_->added.size()); }

std::vector<TokenId> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  const text::Frame frame = options.add_special ? parts_->frame : text::Frame{};
  std::vector<TokenId> ids = frame.before;
  parts_->encode(text::MarkedText(text, !options.match_special), ids);
  ids.insert(ids.end(), frame.after.begin(), frame.after.end());
  return ids;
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
  return added != nullptr ? added->id : parts_->bpe.find(token);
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
