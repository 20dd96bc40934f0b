#include "base/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstddef>

namespace warploom {
namespace {

/// Of the character that `bytes` starts with; zero if they start with none.
std::size_t character_length(std::string_view bytes) {
  utf8proc_int32_t code = 0;
  const auto* start = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  return std::max<utf8proc_ssize_t>(utf8proc_iterate(start, std::ssize(bytes), &code), 0);
}

/// Of a broken sequence: as much as could still have become a character.
std::size_t broken_length(std::string_view bytes) {
  std::size_t length = std::min<std::size_t>(bytes.size(), 3);
  while (length > 1 && character_length(std::string(bytes.substr(0, length)) + "\x80\x80") == 0) {
    --length;
  }
  return length;
}

}  // namespace

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t length = character_length(bytes);
    if (length == 0) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const std::size_t length = character_length(bytes);
    text += length > 0 ? bytes.substr(0, length) : "\uFFFD";
    bytes.remove_prefix(length > 0 ? length : broken_length(bytes));
  }
  return text;
}

}  // namespace warploom
