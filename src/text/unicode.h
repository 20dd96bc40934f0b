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

void append_character(char32_t code, std::string& text);

/// Without the characters that Unicode counts as white space, at that end.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

}  // namespace warploom::text
