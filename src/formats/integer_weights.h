#pragma once

#include "formats/packing.h"
#include "formats/weight_store.h"

namespace warploom::formats {

/// Whether some names are those of AWQ, GPTQ or compressed-tensors, whose config is then needed.
bool has_integer_weights(const WeightStore& store);

/// Makes X.weight of the integers, scales and zero points that those keep for each layer X.
void join_integer_weights(WeightStore& store, const Packing& packing);

}  // namespace warploom::formats
