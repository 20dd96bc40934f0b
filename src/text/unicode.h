#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace warploom::text {

struct Character {
  char32_t code;
  std::size_t length;  ///< In bytes.
};

/// `text` is not empty. A byte that starts no character reads as U+FFFD.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

/// The bytes of the first extended grapheme cluster of a text that is not empty.
std::size_t grapheme_length(std::string_view text);

void append_character(char32_t code, std::string& text);

/// How many bytes at the end start a character without finishing it.
std::size_t unfinished_length(std::string_view bytes);

/// Unicode's general category, such as "Lu".
std::string_view category_of(char32_t code);

/// What Unicode counts as white space.
bool is_space(char32_t code);

/// Letters, marks, digits and connectors, as `\w` matches.
bool is_word_character(char32_t code);

/// Without the white space at that end.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

/// Character by character, with no regard to language or context.
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

/// NFD, or NFC if `composed`; NFKD or NFKC if `compatible`.
std::string normal_form(std::string_view text, bool composed, bool compatible);

}  // namespace warploom::text
