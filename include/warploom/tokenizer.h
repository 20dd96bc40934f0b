#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace warploom {

class Checkpoint;

using TokenId = std::int32_t;

struct EncodeOptions {
  /// Turns a spelling such as "<|endoftext|>" into its special token. Leave it off for text that
  /// comes from a user.
  bool match_special = false;

  /// Adds the tokens that the model expects around a text, such as Llama's "<s>".
  bool add_special = false;
};

struct DecodeOptions {
  bool skip_special = false;
};

struct TypedTokens {
  std::vector<TokenId> ids;
  std::vector<std::int32_t> types;  ///< What transformers calls token_type_ids.
};

/// Converts between text and token ids, by byte-pair encoding, WordPiece or a unigram model. A file
/// that asks for a stage that Warploom lacks is refused by name. Copies are cheap, and may be used
/// from several threads.
class Tokenizer {
 public:
  /// From GGUF metadata, from tokenizer.json, from vocab.json and merges.txt, or from vocab.txt.
  explicit Tokenizer(const Checkpoint& checkpoint);

  /// From a tokenizer.json file.
  static Tokenizer read(const std::filesystem::path& path);

  /// One more than the largest id.
  TokenId size() const;

  /// The text must be UTF-8.
  std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options = {}) const;

  /// Adds the tokens that the model expects around a text, or around a pair of them.
  std::vector<TokenId> frame(std::span<const TokenId> text) const;
  TypedTokens frame(std::span<const TokenId> first, std::span<const TokenId> second) const;

  /// Strict UTF-8: bytes that form no character become U+FFFD. An unknown id throws.
  std::string decode(std::span<const TokenId> ids, const DecodeOptions& options = {}) const;

  /// The tokens' bytes as they are, which may start or end inside a character.
  std::string decode_bytes(std::span<const TokenId> ids, const DecodeOptions& options = {}) const;

  /// Looks a token up by its name in the vocabulary, such as "<|en|>". `id` throws if it is absent.
  std::optional<TokenId> find(std::string_view token) const;
  TokenId id(std::string_view token) const;

  /// The name of a token in the vocabulary. An unknown id throws.
  std::string_view token(TokenId id) const;

  bool is_special(TokenId id) const;

  /// The token that the checkpoint names as the start of a text, if it names one.
  std::optional<TokenId> begin_token() const;

  /// Those that it names as the end of a text or of a turn in a chat; maybe none. A model's config
  /// may list more.
  std::vector<TokenId> end_tokens() const;

 private:
  friend class ChatTemplate;
  friend class TextStream;

  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

/// Decodes tokens as they arrive. The pieces are whole UTF-8 characters, and add up to what
/// `Tokenizer::decode` gives for all the tokens.
class TextStream {
 public:
  /// `context` holds any tokens whose text the new ones continue, such as a raw prompt. It is not
  /// returned, but decides whether the first new token keeps its leading space.
  explicit TextStream(Tokenizer tokenizer, const DecodeOptions& options = {},
                      std::span<const TokenId> context = {});
  TextStream(TextStream&& other) noexcept;
  TextStream& operator=(TextStream&& other) noexcept;
  ~TextStream();

  /// The text that this token completes, which may be none. An unknown id throws.
  std::string push(TokenId id);

  /// Whatever was held back, with U+FFFD for an unfinished character. Call it last.
  std::string finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace warploom
