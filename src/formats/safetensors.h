#pragma once

#include <filesystem>

#include "formats/weight_store.h"
#include "warploom/config.h"

namespace warploom::formats {

/// Maps a .safetensors file. The arrays borrow its pages, except any that it stores misaligned.
WeightStore map_safetensors(const std::filesystem::path& path);

/// The strings under the header's "__metadata__"; maybe none.
Config safetensors_metadata(const std::filesystem::path& path);

}  // namespace warploom::formats
