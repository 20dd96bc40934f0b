#pragma once

#include <cstdint>
#include <vector>

#include "warploom/array.h"

namespace warploom::test {

inline Array ints(const std::vector<std::int32_t>& values) {
  return {{std::ssize(values)}, values};
}

/// From each row of [rows, length, ...], `count` entries that begin at that row's start.
template <typename T>
Array cut(const Array& array, const std::vector<std::int32_t>& starts, std::int64_t count) {
  const std::int64_t length = array.shape()[1];
  const std::int64_t inner = array.size() / array.shape()[0] / length;
  std::vector<T> values;
  for (std::int64_t row = 0; row < std::ssize(starts); ++row) {
    const auto part =
        array.values<T>().subspan((row * length + starts[row]) * inner, count * inner);
    values.insert(values.end(), part.begin(), part.end());
  }
  Shape shape = array.shape();
  shape[1] = count;
  return {shape, values};
}

}  // namespace warploom::test
