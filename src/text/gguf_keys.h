#pragma once

// What reading and writing a tokenizer in GGUF metadata must agree on.

#include <array>
#include <cstdint>
#include <string_view>

namespace warploom::text {

/// The values of "tokenizer.ggml.token_type".
enum class TokenType : std::int32_t { normal = 1, unknown, control, user_defined, unused, byte };

/// GGUF cannot say all that a tokenizer.json can, such as that a token swallows the spaces beside
/// it. Our files keep the rest under this key, which other readers pass over.
inline constexpr const char* outline_key = "tokenizer.warploom.outline";

inline constexpr const char* chat_template_key = "tokenizer.chat_template";

/// How SentencePiece writes a space.
inline constexpr std::string_view space_mark = "\u2581";

struct RoleKey {
  const char* role;
  const char* key;
};

inline constexpr std::array<RoleKey, 4> role_keys{{
    {"bos_token", "tokenizer.ggml.bos_token_id"},
    {"eos_token", "tokenizer.ggml.eos_token_id"},
    {"unk_token", "tokenizer.ggml.unknown_token_id"},
    {"pad_token", "tokenizer.ggml.padding_token_id"},
}};

inline constexpr std::array<const char*, 2> end_of_turn_keys{"tokenizer.ggml.eot_token_id",
                                                             "tokenizer.ggml.eom_token_id"};

}  // namespace warploom::text
