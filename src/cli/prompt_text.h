#pragma once

#include <string>
#include <string_view>

namespace warploom::cli {

/// Without the byte order mark and carriage returns that a Windows editor adds, which a model would
/// read as part of the text. The last line may have lost its line feed, as it does in $(cat FILE).
inline std::string clean_prompt(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  std::string clean;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool ends_line = i + 1 == text.size() || text[i + 1] == '\n';
    if (text[i] != '\r' || !ends_line) clean += text[i];
  }
  return clean;
}

}  // namespace warploom::cli
