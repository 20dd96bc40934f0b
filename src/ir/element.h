#pragma once

// One element of any type in host memory. These are for set-up work and checks, not for kernels.

#include <cstddef>
#include <cstdint>
#include <utility>

#include "warploom/types.h"

namespace warploom::ir {

/// Holds every value of every DType exactly, i64 included, on x86-64 and AArch64 Linux.
using Number = long double;

/// Whether `value` is a whole number in the range of an integer or boolean `dtype`.
bool holds_exactly(DType dtype, Number value);

/// The least and the greatest value of `dtype`; for floats, the infinities.
std::pair<Number, Number> range_of(DType dtype);

Number read_element(DType dtype, const std::byte* data, std::int64_t index);

/// `value` must be one that an integer `dtype` holds; floats are rounded.
void write_element(DType dtype, std::byte* data, std::int64_t index, Number value);

}  // namespace warploom::ir
