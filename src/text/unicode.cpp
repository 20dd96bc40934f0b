#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>
#include <vector>

namespace warploom::text {
namespace {

using Code = utf8proc_int32_t;

/// Where the last character of a text that is not empty starts.
std::size_t last_start(std::string_view text) {
  std::size_t at = text.size() - 1;
  while (at > 0 && text.size() - at < 4 && (text[at] & 0xC0) == 0x80) --at;
  return at;
}

int combining_class(Code code) { return utf8proc_get_property(code)->combining_class; }

std::vector<Code> decompose(std::string_view text, utf8proc_option_t options) {
  std::vector<Code> codes;
  for (Character next{}; !text.empty(); text.remove_prefix(next.length)) {
    next = first_character(text);
    std::array<Code, 32> parts{};  // The longest decomposition, that of U+FDFA, has 18.
    const auto count = utf8proc_decompose_char(static_cast<Code>(next.code), parts.data(),
                                               parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  // utf8proc would order the marks too, but in time quadratic in the length of a run of them.
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::find_if(run, codes.end(), [](Code c) { return combining_class(c) == 0; });
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end == run ? end + 1 : end;
  }
  return codes;
}

}  // namespace

Character first_character(std::string_view text) {
  Code code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  if (length <= 0) return {0xFFFD, 1};
  return {static_cast<char32_t>(code), static_cast<std::size_t>(length)};
}

Character last_character(std::string_view text) {
  const std::string_view tail = text.substr(last_start(text));
  const Character last = first_character(tail);
  return last.length == tail.size() ? last : Character{0xFFFD, 1};
}

std::size_t grapheme_length(std::string_view text) {
  Character last = first_character(text);
  std::size_t length = last.length;
  for (Code state = 0; length < text.size(); length += last.length) {
    const char32_t before = std::exchange(last, first_character(text.substr(length))).code;
    if (utf8proc_grapheme_break_stateful(static_cast<Code>(before), static_cast<Code>(last.code),
                                         &state)) {
      break;
    }
  }
  return length;
}

void append_character(char32_t code, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t length = utf8proc_encode_char(static_cast<Code>(code), bytes.data());
  text.append(bytes.begin(), bytes.begin() + length);
}

std::size_t unfinished_length(std::string_view bytes) {
  if (bytes.empty()) return 0;
  const std::string_view tail = bytes.substr(last_start(bytes));
  const int promised = std::countl_one(static_cast<unsigned char>(tail[0]));
  return promised <= 4 && std::ssize(tail) < promised ? tail.size() : 0;
}

std::string_view category_of(char32_t code) {
  return utf8proc_category_string(static_cast<Code>(code));
}

bool is_space(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<Code>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

bool is_word_character(char32_t code) {
  const std::string_view category = category_of(code);
  const bool joins = code == 0x200C || code == 0x200D;
  return category[0] == 'L' || category[0] == 'M' || category == "Nd" || category == "Nl" ||
         category == "Pc" || joins;
}

std::string_view trim_start(std::string_view text) {
  while (!text.empty() && is_space(first_character(text).code)) {
    text.remove_prefix(first_character(text).length);
  }
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty() && is_space(last_character(text).code)) {
    text.remove_suffix(last_character(text).length);
  }
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower;
  for (Character next{}; !text.empty(); text.remove_prefix(next.length)) {
    next = first_character(text);
    append_character(utf8proc_tolower(static_cast<Code>(next.code)), lower);
    if (next.code == U'İ') append_character(0x307, lower);  // The one that becomes two.
  }
  return lower;
}

std::string upper_case(std::string_view text) {
  std::string upper;
  for (Character next{}; !text.empty(); text.remove_prefix(next.length)) {
    next = first_character(text);
    append_character(utf8proc_toupper(static_cast<Code>(next.code)), upper);
  }
  return upper;
}

std::string normal_form(std::string_view text, bool composed, bool compatible) {
  if (std::ranges::all_of(text, [](char byte) { return (byte & 0x80) == 0; })) {
    return std::string(text);
  }
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (compatible ? UTF8PROC_COMPAT : 0));
  std::vector<Code> codes = decompose(text, options);
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  std::string result;
  for (const Code code : codes) append_character(code, result);
  return result;
}

}  // namespace warploom::text
