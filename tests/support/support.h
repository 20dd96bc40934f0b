#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "warploom/array.h"

namespace warploom::test {

/// A path inside the source tree.
std::filesystem::path source_path(const std::filesystem::path& relative);

/// Normally distributed, with standard deviation `scale`.
Array random_floats(const Shape& shape, std::uint32_t seed, float scale = 1);

/// How near a model in f32 must come to its authors' implementation.
constexpr double tolerance = 1e-4;

/// |actual - expected| / |expected|. Infinite if the shapes, or any non-finite elements, differ.
double relative_error(const Array& actual, const Array& expected);

/// The message of the Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

/// A new, empty folder, removed with the object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace warploom::test
