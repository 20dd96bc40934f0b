#pragma once

// Matches the arrays of a call with a Function's ports.

#include <vector>

#include "ir/polynomial.h"
#include "warploom/function.h"

namespace warploom::runtime {

/// Such as ", where batch is 2 and tokens is 7", for the known sizes in `dims`.
std::string describe_sizes(const Dims& dims, ir::SizeEvaluator& sizes);

/// Adds each named size that is a whole axis of `dims`, unless `sizes` has it.
void read_sizes(const Dims& dims, const Shape& shape, NamedSizes& sizes);

/// None is negative.
void require_sizes(const NamedSizes& sizes);

/// Throws unless the arrays fit the ports. Adds the sizes that they show, and states left out.
void check_arguments(const std::vector<FunctionPort>& ports, NamedArrays& arrays,
                     NamedSizes& sizes);

}  // namespace warploom::runtime
