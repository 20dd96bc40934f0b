#pragma once

#include <string>
#include <string_view>

namespace warploom {

bool is_utf8(std::string_view bytes);

/// Strict UTF-8. Each broken sequence becomes one U+FFFD, as Python's errors="replace" has it.
std::string repair_utf8(std::string_view bytes);

}  // namespace warploom
