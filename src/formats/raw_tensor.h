#pragma once

// Plain tensors as checkpoints store them. Types have safetensors' names, such as "BF16".

#include <optional>
#include <string>
#include <string_view>

#include "formats/weight_store.h"

namespace warploom::formats {

struct RawTensor {
  std::string name;  ///< For errors.
  std::string type;
  Shape shape;
  Shape strides;                     ///< In elements.
  std::span<const std::byte> bytes;  ///< From the first element, and holding every element.
  std::shared_ptr<const ArrayOwner> owner;
};

/// Nothing for a type that no weight can be made of.
std::optional<std::size_t> element_bytes(std::string_view type);

Shape row_major_strides(const Shape& shape);

/// Borrows the bytes if an Array can. One that is strided, misaligned, or of an integer type that
/// must be widened, is copied on first use. A type that is not known is an error only then.
StoredWeight to_weight(const RawTensor& tensor);

}  // namespace warploom::formats
