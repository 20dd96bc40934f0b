#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <string>

namespace warploom {

/// Such as "12.5 MiB" or "3.0 GiB".
inline std::string byte_text(std::size_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes < 1024 ? fmt::format("{:.1f} MiB", mebibytes)
                          : fmt::format("{:.1f} GiB", mebibytes / 1024);
}

}  // namespace warploom
