#pragma once

// Byte-level BPE spells each of the 256 bytes as one visible character, so that a vocabulary of
// strings can hold any bytes. A space, for example, is spelled "Ġ".

#include <optional>
#include <string>
#include <string_view>

namespace warploom::text {

std::string spell_bytes(std::string_view bytes);

/// Appends the bytes that `spelling` stands for, or `spelling` itself if it is not such a spelling.
void append_spelled_bytes(std::string_view spelling, std::string& bytes);

/// A vocabulary of characters falls back on tokens for single bytes, with names such as "<0x0A>".
std::string byte_name(char byte);
std::optional<char> named_byte(std::string_view name);

}  // namespace warploom::text
