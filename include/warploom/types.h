#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace warploom {

enum class DType : std::uint8_t { f32, f16, bf16, i64, i32, i8, u8, boolean };

std::size_t size_of(DType dtype);
std::string_view to_string(DType dtype);
bool is_float(DType dtype);
bool is_integer(DType dtype);

/// The DType whose elements are the C++ type T. The 16-bit floats have none.
template <typename T>
constexpr DType dtype_of() = delete;
// clang-format off
template <> constexpr DType dtype_of<float>() { return DType::f32; }
template <> constexpr DType dtype_of<std::int64_t>() { return DType::i64; }
template <> constexpr DType dtype_of<std::int32_t>() { return DType::i32; }
template <> constexpr DType dtype_of<std::int8_t>() { return DType::i8; }
template <> constexpr DType dtype_of<std::uint8_t>() { return DType::u8; }
template <> constexpr DType dtype_of<bool>() { return DType::boolean; }
// clang-format on

/// Sizes of the axes, outermost first.
using Shape = std::vector<std::int64_t>;

/// Throws if a size is negative or the product overflows.
std::int64_t element_count(const Shape& shape);
std::string to_string(const Shape& shape);

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  std::size_t bytes() const;
  bool operator==(const TensorType&) const = default;
};

/// For example "f32[2, 80, 3000]".
std::string to_string(const TensorType& type);

}  // namespace warploom
