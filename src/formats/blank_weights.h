#pragma once

#include "warploom/weights.h"

namespace warploom::formats {

/// As `random_weights`, but the matrices are zeros, which take no memory until they are read. For
/// looking at a graph without running it.
Weights blank_weights(const std::map<std::string, Shape>& shapes, DType dtype,
                      const Reporter& reporter = {});

}  // namespace warploom::formats
