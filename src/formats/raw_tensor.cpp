#include "formats/raw_tensor.h"

#include <algorithm>
#include <array>

#include "formats/scaled_weights.h"

namespace warploom::formats {
namespace {

struct RawType {
  std::string_view name;
  std::size_t bytes;
  DType dtype;
};

constexpr auto raw_types = std::to_array<RawType>({
    {"F64", 8, DType::f64},
    {"F32", 4, DType::f32},
    {"F16", 2, DType::f16},
    {"BF16", 2, DType::bf16},
    {"I64", 8, DType::i64},
    {"U64", 8, DType::u64},
    {"I32", 4, DType::i32},
    {"U32", 4, DType::u32},
    {"I16", 2, DType::i16},
    {"U16", 2, DType::u16},
    {"I8", 1, DType::i8},
    {"U8", 1, DType::u8},
    {"BOOL", 1, DType::boolean},
    {e4m3_type_name, 1, DType::u8},
    {"F8_E8M0", 1, DType::u8},  // Only scales have it.
});

const RawType* find_type(std::string_view name) {
  const auto* found = std::ranges::find(raw_types, name, &RawType::name);
  return found == raw_types.end() ? nullptr : found;
}

bool is_dense(const RawTensor& tensor) {
  const Shape dense = row_major_strides(tensor.shape);
  for (std::size_t axis = 0; axis < dense.size(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != dense[axis]) return false;
  }
  return true;
}

/// Returns where the next element goes.
std::byte* gather(const RawTensor& tensor, const RawType& type, std::size_t axis,
                  const std::byte* in, std::byte* out) {
  if (axis == tensor.shape.size()) return std::copy_n(in, type.bytes, out);
  const std::int64_t count = tensor.shape[axis], stride = tensor.strides[axis];
  if (axis + 1 == tensor.shape.size() && stride == 1) {
    return std::copy_n(in, count * type.bytes, out);
  }
  for (std::int64_t i = 0; i < count; ++i) {
    out = gather(tensor, type, axis + 1, in + i * stride * type.bytes, out);
  }
  return out;
}

Array copy_of(const RawTensor& tensor, const RawType& type) {
  Array result(type.dtype, tensor.shape);
  gather(tensor, type, 0, tensor.bytes.data(), result.mutable_bytes().data());
  tensor.owner->evict(tensor.bytes);
  return result;
}

}  // namespace

std::optional<std::size_t> element_bytes(std::string_view type) {
  const RawType* found = find_type(type);
  return found != nullptr ? std::optional(found->bytes) : std::nullopt;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

StoredWeight to_weight(const RawTensor& tensor) {
  const RawType* type = find_type(tensor.type);
  if (type == nullptr) return {.unsupported_type = tensor.type.empty() ? "\"\"" : tensor.type};
  const TensorType result{type->dtype, tensor.shape};
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(tensor.bytes.data()) % type->bytes == 0;
  StoredWeight weight;
  if (element_count(tensor.shape) == 0) {
    weight.array = Array(type->dtype, tensor.shape);
  } else if (is_aligned && is_dense(tensor)) {
    weight.array = Array::borrow(result, tensor.bytes.data(), tensor.owner);
  } else {
    weight.deferred =
        std::make_shared<DeferredArray>(result, [tensor, type] { return copy_of(tensor, *type); });
  }
  // Its bytes have a meaning only once `attach_scales` has seen them.
  if (type->name == e4m3_type_name) weight.unsupported_type = e4m3_type_name;
  return weight;
}

}  // namespace warploom::formats
