#include "media/script.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/parse.h"
#include "base/utf8.h"

namespace warploom::media {
namespace {

utf8proc_category_t category_of(char32_t character) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(character));
}

bool is_unspaced(char32_t character) {
  constexpr std::array<std::pair<char32_t, char32_t>, 8> blocks{{
      {0x0E00, 0x109F},    // Thai, Lao, Tibetan and Myanmar
      {0x1780, 0x17FF},    // Khmer
      {0x2E80, 0x312F},    // CJK radicals and punctuation, kana and Bopomofo
      {0x31F0, 0x31FF},    // More katakana
      {0x3400, 0x9FFF},    // Ideographs
      {0xF900, 0xFAFF},    // Compatibility ideographs
      {0xFF01, 0xFF9F},    // Full-width and half-width forms
      {0x20000, 0x3FFFF},  // Rare ideographs
  }};
  return std::ranges::any_of(blocks, [&](const auto& block) {
    return character >= block.first && character <= block.second;
  });
}

bool is_punctuation(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

bool opens(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  return category == UTF8PROC_CATEGORY_PS || category == UTF8PROC_CATEGORY_PI;
}

/// Marks, and modifier letters such as the long vowel sign of katakana.
bool modifies(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  return category == UTF8PROC_CATEGORY_LM ||
         (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME);
}

}  // namespace

std::u32string to_characters(std::string_view bytes) {
  const std::string text = repair_utf8(bytes);
  const auto* data = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  std::u32string characters;
  for (utf8proc_ssize_t at = 0; at < std::ssize(text);) {
    utf8proc_int32_t character = 0;
    at += utf8proc_iterate(data + at, std::ssize(text) - at, &character);
    characters += static_cast<char32_t>(character);
  }
  return characters;
}

std::string to_utf8(std::u32string_view characters) {
  std::string text;
  for (const char32_t character : characters) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    const auto count = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
    text.append(bytes.begin(), bytes.begin() + count);
  }
  return text;
}

std::u32string printable(std::string_view bytes) {
  std::u32string text = to_characters(bytes);
  const auto is_control = [](char32_t c) {
    return c < ' ' || c == 0x7F || c == 0x85 || c == 0x2028 || c == 0x2029;
  };
  std::ranges::replace_if(text, is_control, U' ');
  return text;
}

std::string one_line(std::string_view bytes) {
  return std::string(trim(to_utf8(printable(bytes))));
}

bool is_spoken(char32_t character) { return character != ' ' && !is_punctuation(character); }

int columns_of(char32_t character) {
  return utf8proc_charwidth(static_cast<utf8proc_int32_t>(character));
}

std::int64_t columns_in(std::u32string_view text) {
  std::int64_t columns = 0;
  for (const char32_t character : text) columns += columns_of(character);
  return columns;
}

bool starts_word(char32_t previous, char32_t next) {
  if (previous == ' ' || opens(previous)) return false;
  if (next == ' ') return true;
  if (modifies(next) || (is_punctuation(next) && !opens(next))) return false;
  return is_unspaced(previous) || is_unspaced(next);
}

}  // namespace warploom::media
