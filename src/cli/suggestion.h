#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace warploom::cli {

/// "; did you mean NAME?" for the one of `names` that `typed` is a slip for, or else nothing.
std::string suggestion(std::string_view typed, const std::vector<std::string>& names);

}  // namespace warploom::cli
