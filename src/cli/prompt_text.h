#pragma once

#include <string>
#include <string_view>

#include "base/utf8.h"

namespace warploom::cli {

/// Without the byte order mark and carriage returns that a Windows editor adds, which a model would
/// read as part of the text. The last line may have lost its line feed, as it does in $(cat FILE).
inline std::string clean_prompt(std::string_view text) {
  text = without_byte_order_mark(text);
  std::string clean;
  for (std::size_t at = 0; (at = text.find('\r')) != text.npos; text.remove_prefix(at + 1)) {
    const bool ends_line = at + 1 == text.size() || text[at + 1] == '\n';
    clean += text.substr(0, ends_line ? at : at + 1);
  }
  clean += text;
  return clean;
}

}  // namespace warploom::cli
