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
};

struct DecodeOptions {
  bool skip_special = false;
};

/// Converts between text and token ids by byte-level BPE, as GPT-2 and Whisper do. A file that asks
/// for any other stage is refused by name. Copies are cheap, and may be used from several threads.
class Tokenizer {
 public:
  /// From tokenizer.json or, without one, from vocab.json, merges.txt and added_tokens.json.
  explicit Tokenizer(const Checkpoint& checkpoint);

  /// From a tokenizer.json file.
  static Tokenizer read(const std::filesystem::path& path);

  /// One more than the largest id.
  TokenId size() const;

  /// The ids of the text alone, with no start or end token. The text must be UTF-8.
  std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options = {}) const;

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

 private:
  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace warploom
