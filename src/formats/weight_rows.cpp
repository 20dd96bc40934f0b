#include "formats/weight_rows.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/array_part.h"

namespace warploom::formats {
namespace {

TensorType part_type(TensorType whole, std::int64_t parts) {
  whole.shape[0] /= parts;
  return whole;
}

Array part_of(const Array& whole, std::int64_t index, std::int64_t parts) {
  const TensorType type = part_type(whole.type(), parts);
  return ir::array_part(whole, type, index * type.bytes());
}

std::optional<Array> stack_scales(const std::vector<StoredWeight>& parts) {
  if (std::ranges::none_of(parts, [](const auto& part) { return part.scale.has_value(); })) {
    return std::nullopt;
  }
  std::vector<float> factors;
  for (const StoredWeight& part : parts) {
    for (std::int64_t row = 0; row < part.type().shape[0]; ++row) {
      factors.push_back(part.scale ? part.scale->values<float>()[row % part.scale->size()] : 1);
    }
  }
  return Array({std::ssize(factors), 1}, factors);
}

}  // namespace

std::vector<StoredWeight> split_rows(const StoredWeight& weight, std::int64_t parts,
                                     std::string_view name) {
  if (parts == 1) return {weight};
  const TensorType& type = weight.type();
  if (type.shape.empty() || type.shape[0] % parts != 0) {
    fail(ErrorKind::bad_data, "a tensor of \"{}\" is {}, and must be {} equal runs of rows", name,
         to_string(type), parts);
  }
  std::vector<StoredWeight> result(parts, weight);
  for (std::int64_t i = 0; i < parts; ++i) {
    StoredWeight& part = result[i];
    part.formula = nullptr;
    part.packed_type.reset();
    if (weight.deferred) {
      part.deferred = std::make_shared<DeferredArray>(
          part_type(type, parts), [=] { return part_of(weight.values(), i, parts); });
    } else {
      part.array = part_of(weight.array, i, parts);
    }
    if (weight.scale && !weight.scale->shape().empty()) {
      part.scale = part_of(*weight.scale, i, parts);
    }
  }
  return result;
}

StoredWeight stack_rows(const std::vector<StoredWeight>& parts) {
  if (parts.size() == 1) return parts[0];
  TensorType type = parts.at(0).type();
  for (const StoredWeight& part : parts) {
    if (type.shape.empty() || part.type().shape != type.shape) {
      fail(ErrorKind::bad_data, "the weights {} and {} cannot be stacked", to_string(type),
           to_string(part.type()));
    }
    if (part.type().dtype != type.dtype) type.dtype = DType::f32;
  }
  type.shape[0] *= std::ssize(parts);
  const auto make = [type, parts] {
    Array stacked(type.dtype, type.shape);
    std::byte* next = stacked.mutable_bytes().data();
    for (const StoredWeight& part : parts) {
      const Array rows = part.values().to(type.dtype);
      next = std::ranges::copy(rows.bytes(), next).out;
      rows.evict();
    }
    return stacked;
  };
  return {.deferred = std::make_shared<DeferredArray>(type, make),
          .scale = stack_scales(parts),
          .quantise_to = parts[0].quantise_to};
}

}  // namespace warploom::formats
