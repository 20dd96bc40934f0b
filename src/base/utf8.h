#pragma once

#include <string>
#include <string_view>

namespace warploom {

bool is_utf8(std::string_view bytes);

/// Strict UTF-8. Each broken sequence becomes one U+FFFD, as Python's errors="replace" has it.
std::string repair_utf8(std::string_view bytes);

/// Less the byte order mark with which some editors start a file.
inline std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view mark = "\uFEFF";
  return text.substr(text.starts_with(mark) ? mark.size() : 0);
}

}  // namespace warploom
