#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "warploom/types.h"

namespace warploom {

/// Keeps the bytes of borrowed arrays alive.
class ArrayOwner {
 public:
  virtual ~ArrayOwner() = default;

  /// A hint that `bytes` will not be read soon. They stay readable.
  virtual void evict(std::span<const std::byte> /*bytes*/) const {}

  /// The real path of the file that is mapped, if one is.
  virtual std::string file() const { return {}; }
};

/// A dense, row-major array in host memory. Copies are cheap: they share bytes until one is
/// written.
class Array {
 public:
  Array() = default;

  /// Filled with zeros.
  Array(DType dtype, Shape shape);

  /// Copies `values`, which must have one value for each element.
  template <typename T>
  Array(Shape shape, const std::vector<T>& values) : Array(dtype_of<T>(), std::move(shape)) {
    require_count(values.size());
    std::copy(values.begin(), values.end(), mutable_values<T>().begin());
  }

  /// Refers to bytes that `owner` keeps alive and unchanged, aligned for the element type.
  static Array borrow(TensorType type, const std::byte* data,
                      std::shared_ptr<const ArrayOwner> owner);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  std::int64_t size() const { return element_count(shape()); }

  std::span<const std::byte> bytes() const { return bytes_; }
  std::span<std::byte> mutable_bytes();

  /// The elements; throws unless T is the array's type.
  template <typename T>
  std::span<const T> values() const {
    require_dtype(dtype_of<T>());
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }
  template <typename T>
  std::span<T> mutable_values() {
    require_dtype(dtype_of<T>());
    return {reinterpret_cast<T*>(mutable_bytes().data()), bytes_.size() / sizeof(T)};
  }

  /// Converted to `dtype`. Floats round to nearest; a value that an integer type cannot hold
  /// throws.
  Array to(DType dtype) const;
  Array reshaped(Shape shape) const;

  /// Lets a mapped file drop these pages from memory.
  void evict() const;

  /// See ArrayOwner.
  std::string file() const { return owner_ ? owner_->file() : std::string(); }

 private:
  void require_dtype(DType wanted) const;
  void require_count(std::size_t count) const;

  TensorType type_{DType::f32, {0}};
  std::span<const std::byte> bytes_;
  std::shared_ptr<const ArrayOwner> owner_;
  bool borrowed_ = false;
};

}  // namespace warploom
