#pragma once

// From a program with named sizes to one that a backend can load.

#include <vector>

#include "compile/target.h"
#include "ir/polynomial.h"

namespace warploom::compile {

/// `program` with numbers for its named sizes, and a memory plan. The numbers remember that they
/// vary, so that a GPU's kernels can take them as arguments.
Program bind_sizes(Program program, ir::SizeEvaluator& sizes);

/// By step: whether the target would take it as it is. A kernel that was fused for one size may
/// have no implementation at another.
std::vector<bool> suits_target(const Program& program, const Target& target);

}  // namespace warploom::compile
