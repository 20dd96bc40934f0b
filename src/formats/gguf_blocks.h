#pragma once

// The types of GGUF whose blocks are not those of a DType, and are regrouped into them without
// loss.

#include <cstdint>

#include "formats/weight_store.h"

namespace warploom::formats {

struct ForeignBlock {
  std::uint32_t number;
  StorageBlock stored;
  DType dtype;
  void (*regroup)(const std::uint8_t* in,
                  std::uint8_t* out);  ///< Null if the bytes stay as they are.

  /// Throws unless the rows are whole blocks.
  std::size_t bytes_of(const Shape& shape) const;

  /// `bytes` is u8.
  StoredWeight weight(const Array& bytes, const Shape& shape) const;
};

/// Null for any other type.
const ForeignBlock* find_foreign_block(std::uint32_t number);

}  // namespace warploom::formats
