#pragma once

#include <cstdint>

#include "formats/weight_store.h"

namespace warploom::formats {

/// A matrix of codes of up to eight bits, as a checkpoint packs it.
struct CodeMatrix {
  /// In the layouts of words, codes follow each other without gaps, from the lowest bit on.
  enum class Layout {
    bytes,         ///< [rows, columns]
    signed_bytes,  ///< The same, less the middle code.
    row_words,     ///< [rows, words]
    column_words,  ///< [words, rows], as GPTQ has it.
    awq,           ///< [columns, rows / 8], with the even rows in the low half of each word.
  };

  StoredWeight source;
  Layout layout = Layout::bytes;
  int bits = 8;
  std::int64_t rows = 0, columns = 0;

  /// Whether `source` has the type and shape that the rest implies.
  bool is_whole() const;

  /// Writes `count` rows from `first` on, a code to a byte.
  void read(std::int64_t first, std::int64_t count, std::uint8_t* out) const;

  /// All of it, as u8.
  Array unpacked() const;
};

/// Of a matrix whose elements are T.
template <typename T>
Array transposed_matrix(const Array& matrix) {
  const std::int64_t rows = matrix.shape()[0], columns = matrix.shape()[1];
  Array result(matrix.dtype(), {columns, rows});
  const std::span<const T> from = matrix.values<T>();
  T* to = result.mutable_values<T>().data();
  for (std::int64_t column = 0; column < columns; ++column) {
    for (std::int64_t row = 0; row < rows; ++row) *to++ = from[row * columns + column];
  }
  return result;
}

}  // namespace warploom::formats
