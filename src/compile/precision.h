#pragma once

#include "warploom/graph.h"

namespace warploom::compile {

/// The value that `x` is a view of.
Tensor base_of(Tensor x);

/// `x` in the narrowest float type that holds it exactly.
Tensor as_stored(const Tensor& x);

/// A matmul's result whose parts go separate ways has to cross memory; this lets it do so narrow.
Tensor through_memory(const Tensor& product, DType operand_type);

}  // namespace warploom::compile
