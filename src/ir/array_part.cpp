#include "ir/array_part.h"

#include <memory>
#include <utility>

namespace warploom::ir {
namespace {

struct HeldArray final : ArrayOwner {
  explicit HeldArray(Array array) : array(std::move(array)) {}
  void evict(std::span<const std::byte> /*bytes*/) const override { array.evict(); }
  std::string file() const override { return array.file(); }
  Array array;
};

}  // namespace

Array array_part(const Array& whole, TensorType type, std::size_t offset) {
  return Array::borrow(std::move(type), whole.bytes().data() + offset,
                       std::make_shared<HeldArray>(whole));
}

}  // namespace warploom::ir
