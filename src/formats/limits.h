#pragma once

// Limits that several readers of a model's files share. docs/reference/limits.md lists them all.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

#include "warploom/types.h"

namespace warploom::formats {

constexpr int max_rank = 32;
constexpr std::int64_t max_axis_size = std::int64_t{1} << 32;

/// Of the things that each become an object in memory: JSON values, keys, tensors and nodes.
constexpr std::size_t max_entries = 1 << 20;

constexpr std::size_t max_config_bytes = 32 << 20;

/// Rejects a shape past the limits. Within them, no product of some of its sizes overflows, even if
/// another size is zero.
void check_shape(const Shape& shape);

/// A regular file of at most `max_bytes`, less any UTF-8 byte order mark.
std::string read_model_text(const std::filesystem::path& path,
                            std::size_t max_bytes = max_config_bytes);

}  // namespace warploom::formats
