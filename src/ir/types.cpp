#include "warploom/types.h"

#include <fmt/ranges.h>

#include <array>

#include "base/fail.h"

namespace warploom {
namespace {

struct DTypeTraits {
  std::string_view name;
  std::size_t size;
};

constexpr std::array<DTypeTraits, 8> dtype_traits{
    {{"f32", 4}, {"f16", 2}, {"bf16", 2}, {"i64", 8}, {"i32", 4}, {"i8", 1}, {"u8", 1}, {"bool", 1}}};

// Leaves room to count the bytes of the widest type, and to add such counts.
constexpr std::int64_t max_elements = std::int64_t{1} << 56;

}  // namespace

std::size_t size_of(DType dtype) { return dtype_traits.at(static_cast<std::size_t>(dtype)).size; }

std::string_view to_string(DType dtype) {
  return dtype_traits.at(static_cast<std::size_t>(dtype)).name;
}

bool is_float(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
}

bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::boolean; }

std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) reject("shape {} has a negative size", to_string(shape));
    if (__builtin_mul_overflow(count, size, &count) || count > max_elements) {
      reject("shape {} has too many elements", to_string(shape));
    }
  }
  return count;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::size_t TensorType::bytes() const {
  return static_cast<std::size_t>(element_count(shape)) * size_of(dtype);
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", to_string(type.dtype), to_string(type.shape));
}

}  // namespace warploom
