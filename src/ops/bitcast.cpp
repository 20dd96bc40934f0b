#include "warploom/ops/bitcast.h"

#include "ir/bitcast.h"

namespace warploom {

Tensor bitcast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const Tensor result = ir::make<ir::Bitcast>({x}, dtype);
  // Bits that only pass through a float must not be folded as a number.
  return ir::op_of<ir::Bitcast>(x) != nullptr ? bitcast(x.node().inputs[0], dtype) : result;
}

}  // namespace warploom
