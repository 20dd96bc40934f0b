#include "ops/helpers.h"

#include "ir/primitives.h"

namespace warploom::ops {

// Adding 2^63 wraps the upper half of u64 into the positive numbers.
Tensor comparable(const Tensor& x) {
  if (is_float(x.dtype())) return ir::widened(x);
  if (x.dtype() == DType::u64) return cast(x, DType::i64) + extreme(DType::i64, false);
  return cast(x, x.dtype() == DType::i64 || x.dtype() == DType::u32 ? DType::i64 : DType::i32);
}

Tensor from_comparable(const Tensor& x, DType dtype) {
  return cast(dtype == DType::u64 ? x + extreme(DType::i64, false) : x, dtype);
}

Tensor extreme(DType dtype, bool greatest) {
  const auto [least, most] = ir::range_of(dtype);
  return ir::make<ir::Literal>({}, TensorSpec{dtype, {}}, greatest ? most : least);
}

}  // namespace warploom::ops
