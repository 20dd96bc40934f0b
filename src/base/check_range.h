#pragma once

#include <string_view>
#include <type_traits>

#include "base/fail.h"

namespace warploom {

/// For a setting of the caller's. NaN is in no range.
template <typename T>
void check_range(std::string_view what, T value, std::type_identity_t<T> least,
                 std::type_identity_t<T> most) {
  if (value >= least && value <= most) return;
  reject("{} is {}, and must be from {} to {}", what, value, least, most);
}

}  // namespace warploom
