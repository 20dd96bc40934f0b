#include "warploom/types.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/fail.h"
#include "ir/block_formats.h"

namespace warploom {
namespace {

// In the order of DType.
constexpr std::array<std::string_view, 44> names{
    "f32",    "f16",    "bf16",  "i64",      "i32",       "i8",       "u8",      "bool",    "q4_0",
    "q4_1",   "q5_0",   "q5_1",  "q8_0",     "q2_k",      "q3_k",     "q4_k",    "q5_k",    "q6_k",
    "iq4_nl", "iq4_xs", "mxfp4", "nvfp4",    "fp8",       "f64",      "i16",     "u16",     "u32",
    "u64",    "iq1_s",  "iq1_m", "iq2_xxs",  "iq2_xs",    "iq2_s",    "iq3_xxs", "iq3_s",   "tq1_0",
    "tq2_0",  "q1_0",   "q2_0",  "int4_g32", "int4_g128", "int8_g32", "fp8_g32", "fp8_g128"};

// Leaves room to count the bytes of the widest type, and to add such counts.
constexpr std::int64_t max_elements = std::int64_t{1} << 56;

}  // namespace

StorageBlock block_of(DType dtype) {
  if (!is_quantised(dtype)) return {1, size_of(dtype)};
  return ir::blocks::with_format(
      dtype, [](auto format) { return StorageBlock{format.values, format.bytes}; });
}

std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::f64:
    case DType::u64:
    case DType::i64: return 8;
    case DType::f32:
    case DType::u32:
    case DType::i32: return 4;
    case DType::f16:
    case DType::i16:
    case DType::u16:
    case DType::bf16: return 2;
    case DType::i8:
    case DType::u8:
    case DType::boolean: return 1;
    default: reject("the elements of {} have no bytes of their own", to_string(dtype));
  }
}

DType parse_dtype(std::string_view name) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (std::ranges::equal(name, names[i], {}, lower)) return static_cast<DType>(i);
  }
  reject("unknown type '{}'; the types are {}", name, fmt::join(names, ", "));
}

std::string_view to_string(DType dtype) { return names.at(static_cast<std::size_t>(dtype)); }

bool is_float(DType dtype) { return dtype <= DType::bf16 || dtype == DType::f64; }

bool is_integer(DType dtype) {
  return (dtype >= DType::i64 && dtype <= DType::u8) ||
         (dtype >= DType::i16 && dtype <= DType::u64);
}

bool is_unsigned(DType dtype) {
  return dtype == DType::u8 || (dtype >= DType::u16 && dtype <= DType::u64);
}

bool is_quantised(DType dtype) {
  return (dtype >= DType::q4_0 && dtype <= DType::fp8) || dtype >= DType::iq1_s;
}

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
  const StorageBlock block = block_of(dtype);
  if ((shape.empty() ? 1 : shape.back()) % block.elements != 0) {
    reject("the rows of a {} must be whole blocks of {} elements", to_string(*this),
           block.elements);
  }
  return static_cast<std::size_t>(element_count(shape) / block.elements) * block.bytes;
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", to_string(type.dtype), to_string(type.shape));
}

}  // namespace warploom
