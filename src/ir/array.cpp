#include "warploom/array.h"

#include "base/fail.h"
#include "base/host_block.h"
#include "ir/element.h"
#include "ir/quantise.h"

namespace warploom {
namespace {

struct OwnedBytes final : ArrayOwner {
  explicit OwnedBytes(std::size_t bytes) : block(bytes) {}
  HostBlock block;
};

}  // namespace

Array::Array(DType dtype, Shape shape) : type_{dtype, std::move(shape)} {
  auto owned = std::make_shared<OwnedBytes>(type_.bytes());
  bytes_ = {owned->block.data(), owned->block.size()};
  owner_ = std::move(owned);
}

Array Array::borrow(TensorType type, const std::byte* data,
                    std::shared_ptr<const ArrayOwner> owner) {
  if (!is_quantised(type.dtype) &&
      reinterpret_cast<std::uintptr_t>(data) % size_of(type.dtype) != 0) {
    reject("the data of a borrowed {} array is not aligned to its elements", to_string(type));
  }
  Array array;
  array.bytes_ = {data, type.bytes()};
  array.type_ = std::move(type);
  array.owner_ = std::move(owner);
  array.borrowed_ = true;
  return array;
}

std::span<std::byte> Array::mutable_bytes() {
  if (borrowed_ || owner_.use_count() > 1) {
    Array copy(dtype(), shape());
    std::ranges::copy(bytes_, const_cast<std::byte*>(copy.bytes_.data()));
    *this = std::move(copy);
  }
  return {const_cast<std::byte*>(bytes_.data()), bytes_.size()};
}

Array Array::to(DType target) const {
  if (target == dtype()) return *this;
  if (is_quantised(target) || is_quantised(dtype())) return ir::quantise(*this, target, 1);
  Array result(target, shape());
  std::byte* converted = result.mutable_bytes().data();
  const bool exact = !is_float(target);
  for (std::int64_t i = 0, count = size(); i < count; ++i) {
    const ir::Number value = ir::read_element(dtype(), bytes_.data(), i);
    if (exact && !ir::holds_exactly(target, value)) {
      reject("element {} of a {} array is {}, which {} cannot hold", i, to_string(type_), value,
             to_string(target));
    }
    ir::write_element(target, converted, i, value);
  }
  return result;
}

Array Array::reshaped(Shape shape) const {
  if (TensorType{dtype(), shape}.bytes() != bytes_.size()) {
    reject("cannot reshape a {} array to {}", to_string(type_), to_string(shape));
  }
  Array result = *this;
  result.type_.shape = std::move(shape);
  return result;
}

void Array::evict() const {
  if (owner_) owner_->evict(bytes_);
}

void Array::require_dtype(DType wanted) const {
  if (wanted != dtype()) {
    reject("cannot read a {} array as {}; convert it with to()", to_string(type_),
           to_string(wanted));
  }
}

void Array::require_count(std::size_t count) const {
  if (static_cast<std::int64_t>(count) != size()) {
    reject("a {} array needs {} values, got {}", to_string(type_), size(), count);
  }
}

}  // namespace warploom
