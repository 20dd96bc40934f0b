#pragma once

// Where words begin and end, in any script.

#include <cstdint>
#include <string>
#include <string_view>

namespace warploom::media {

/// Each broken sequence becomes U+FFFD.
std::u32string to_characters(std::string_view bytes);
std::string to_utf8(std::u32string_view characters);

/// Control characters and line separators become spaces, as they would end a cue, a row or a
/// column.
std::u32string printable(std::string_view bytes);

/// The same as strict UTF-8, trimmed.
std::string one_line(std::string_view bytes);

/// Neither a space nor punctuation.
bool is_spoken(char32_t character);

/// On a screen. A CJK character takes two, and a combining mark none.
int columns_of(char32_t character);
std::int64_t columns_in(std::u32string_view text);

/// Whether a word starts between the two. It does at a space and, in scripts without spaces, at any
/// character. Punctuation stays with the word that it opens or closes.
bool starts_word(char32_t previous, char32_t next);

}  // namespace warploom::media
