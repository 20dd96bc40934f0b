#include "text/byte_level.h"

#include <fmt/core.h>

#include <array>
#include <charconv>

#include "text/unicode.h"

namespace warploom::text {
namespace {

/// Visible Latin-1 bytes stand for themselves, and the others take the characters from U+0100 on.
constexpr auto character_of_byte = [] {
  std::array<char32_t, 256> characters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = visible ? byte : spare++;
  }
  return characters;
}();

/// -1 for a character that stands for no byte.
constexpr auto byte_of_character = [] {
  std::array<int, 0x200> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[character_of_byte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) append_character(character_of_byte[byte], spelling);
  return spelling;
}

void append_spelled_bytes(std::string_view spelling, std::string& bytes) {
  const std::size_t start = bytes.size();
  for (std::string_view rest = spelling; !rest.empty();) {
    const Character next = first_character(rest);
    if (next.code >= byte_of_character.size() || byte_of_character[next.code] < 0) {
      bytes.resize(start);
      bytes += spelling;
      return;
    }
    bytes += static_cast<char>(byte_of_character[next.code]);
    rest.remove_prefix(next.length);
  }
}

std::string byte_name(char byte) {
  return fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte));
}

std::optional<char> named_byte(std::string_view name) {
  if (name.size() != 6 || !name.starts_with("<0x") || name[5] != '>') return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&name[3], &name[5], byte, 16).ptr != &name[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace warploom::text
