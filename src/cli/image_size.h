#pragma once

#include <cstdint>
#include <string_view>

#include "base/fail.h"
#include "base/parse.h"

namespace warploom::cli {

struct ImageSize {
  std::int64_t width = 0;
  std::int64_t height = 0;
};

/// From "WIDTHxHEIGHT".
inline ImageSize parse_image_size(std::string_view text) {
  constexpr int smallest = 16, largest = 16384;
  std::string_view rest = text;
  const auto width = parse_count(take_until(rest, 'x')), height = parse_count(rest);
  for (const auto& side : {width, height}) {
    if (side && *side >= smallest && *side <= largest) continue;
    reject("'{}' is not a size such as 1024x768, with sides from {} to {}", text, smallest,
           largest);
  }
  return {width.value(), height.value()};
}

/// For the command line's checks: empty if `text` is a size.
inline std::string image_size_error(const std::string& text) {
  try {
    parse_image_size(text);
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

}  // namespace warploom::cli
