#pragma once

// All that a pass may learn from the values of a constant. The key of a cached program holds just
// this, so one entry serves every fine-tune of a model, and no weight is read to look for it.

#include <string>

#include "ir/node.h"

namespace warploom::ir {

/// Whether work on `x` may be done while compiling. Larger work on constants is hoisted instead:
/// done by real kernels, and shared between graphs.
bool is_small(const Tensor& x);

/// Whether it is a leaf that holds an array, or makes one at load.
bool is_array(const Op& op);

/// Whether the second half of each row repeats the first.
bool has_equal_halves(const Array& table);

/// Equal for constants of one type that no pass can tell apart.
std::string facts_about(const Tensor& constant);

}  // namespace warploom::ir
