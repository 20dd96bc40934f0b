#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace warploom {

/// The quantised types, q4_0 to fp8 and those from iq1_s on, are for weights. They store the last
/// axis in blocks; the names and layouts up to mxfp4 and from iq1_s to q2_0 are GGUF's, and fp8 is
/// E4M3. The types from iq1_s on come from checkpoints: nothing can be quantised to them.
// clang-format off
enum class DType : std::uint8_t {
  f32, f16, bf16, i64, i32, i8, u8, boolean,
  q4_0, q4_1, q5_0, q5_1, q8_0, q2_k, q3_k, q4_k, q5_k, q6_k, iq4_nl, iq4_xs, mxfp4, nvfp4, fp8,
  f64, i16, u16, u32, u64,
  iq1_s, iq1_m, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s, tq1_0, tq2_0, q1_0, q2_0,
  int4_g32, int4_g128, int8_g32, fp8_g32, fp8_g128,
};
// clang-format on

/// Elements that are stored together; just one unless the type is quantised.
struct StorageBlock {
  std::int64_t elements = 1;
  std::size_t bytes = 0;
};

StorageBlock block_of(DType dtype);

/// The bytes of one element. Throws for a quantised type.
std::size_t size_of(DType dtype);

/// The inverse of to_string, in either case. Throws for an unknown name.
DType parse_dtype(std::string_view name);
std::string_view to_string(DType dtype);
bool is_float(DType dtype);
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);
bool is_quantised(DType dtype);

/// The DType whose elements are the C++ type T. The 16-bit floats have none.
template <typename T>
constexpr DType dtype_of() = delete;
// clang-format off
template <> constexpr DType dtype_of<double>() { return DType::f64; }
template <> constexpr DType dtype_of<float>() { return DType::f32; }
template <> constexpr DType dtype_of<std::int64_t>() { return DType::i64; }
template <> constexpr DType dtype_of<std::int32_t>() { return DType::i32; }
template <> constexpr DType dtype_of<std::int16_t>() { return DType::i16; }
template <> constexpr DType dtype_of<std::int8_t>() { return DType::i8; }
template <> constexpr DType dtype_of<std::uint64_t>() { return DType::u64; }
template <> constexpr DType dtype_of<std::uint32_t>() { return DType::u32; }
template <> constexpr DType dtype_of<std::uint16_t>() { return DType::u16; }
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

  /// Throws if the last axis of a quantised type is not a whole number of blocks.
  std::size_t bytes() const;
  bool operator==(const TensorType&) const = default;
};

/// For example "f32[2, 80, 3000]".
std::string to_string(const TensorType& type);

}  // namespace warploom
