#pragma once

#include <filesystem>

#include "warploom/array.h"

namespace warploom {

/// Reads a NumPy .npy file, in either byte order and either axis order. Types that an Array lacks
/// are converted: float64 is rounded to f32, and other integers are widened to i32 or i64.
Array read_npy(const std::filesystem::path& path);

/// Writes atomically. NumPy has no bf16, so such an array is written as float32, which is exact.
void write_npy(const std::filesystem::path& path, const Array& array);

}  // namespace warploom
