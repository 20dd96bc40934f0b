#include "ir/element.h"

#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/half.h"
#include "ir/dequantise.h"

namespace warploom::ir {
namespace {

template <typename T>
T at(const std::byte* data, std::int64_t index) {
  return reinterpret_cast<const T*>(data)[index];
}

template <typename T, typename Value>
void put(std::byte* data, std::int64_t index, Value value) {
  reinterpret_cast<T*>(data)[index] = static_cast<T>(value);
}

}  // namespace

std::pair<Number, Number> range_of(DType dtype) {
  constexpr Number infinity = std::numeric_limits<Number>::infinity();
  if (is_float(dtype)) return {-infinity, infinity};
  if (dtype == DType::boolean) return {0, 1};
  const Number span = std::ldexp(Number{1}, static_cast<int>(8 * size_of(dtype)));
  const Number lowest = is_unsigned(dtype) ? 0 : -span / 2;
  return {lowest, lowest + span - 1};
}

bool holds_exactly(DType dtype, Number value) {
  const auto [least, most] = range_of(dtype);
  return value == std::trunc(value) && value >= least && value <= most;
}

Number read_element(DType dtype, const std::byte* data, std::int64_t index) {
  switch (dtype) {
    case DType::f64: return at<double>(data, index);
    case DType::f32: return at<float>(data, index);
    case DType::f16: return f16_to_float(at<std::uint16_t>(data, index));
    case DType::bf16: return bf16_to_float(at<std::uint16_t>(data, index));
    case DType::i64: return at<std::int64_t>(data, index);
    case DType::i32: return at<std::int32_t>(data, index);
    case DType::i8: return at<std::int8_t>(data, index);
    case DType::i16: return at<std::int16_t>(data, index);
    case DType::u64: return at<std::uint64_t>(data, index);
    case DType::u32: return at<std::uint32_t>(data, index);
    case DType::u16: return at<std::uint16_t>(data, index);
    case DType::u8: return at<std::uint8_t>(data, index);
    case DType::boolean: return at<std::uint8_t>(data, index) != 0 ? 1 : 0;
    default: break;
  }
  float value = 0;
  dequantise(dtype, data, index, {&value, 1});
  return value;
}

void write_element(DType dtype, std::byte* data, std::int64_t index, Number value) {
  switch (dtype) {
    case DType::f64: return put<double>(data, index, value);
    case DType::f32: return put<float>(data, index, value);
    case DType::f16:
      return put<std::uint16_t>(data, index, float_to_f16(static_cast<float>(value)));
    case DType::bf16:
      return put<std::uint16_t>(data, index, float_to_bf16(static_cast<float>(value)));
    case DType::i64: return put<std::int64_t>(data, index, value);
    case DType::i32: return put<std::int32_t>(data, index, value);
    case DType::i8: return put<std::int8_t>(data, index, value);
    case DType::i16: return put<std::int16_t>(data, index, value);
    case DType::u64: return put<std::uint64_t>(data, index, value);
    case DType::u32: return put<std::uint32_t>(data, index, value);
    case DType::u16: return put<std::uint16_t>(data, index, value);
    case DType::u8: return put<std::uint8_t>(data, index, value);
    case DType::boolean: return put<std::uint8_t>(data, index, value != 0);
    default: reject("{} cannot be written an element at a time", to_string(dtype));
  }
}

}  // namespace warploom::ir
