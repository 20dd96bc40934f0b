#pragma once

// Programs as people read them.

#include <string>

#include "base/listing.h"
#include "compile/placement.h"

namespace warploom::compile {

/// Sizes and ops on one line, such as "matmul 1500x2048x512, then add gelu". Layers that do the
/// same work have the same summary.
std::string summarise(const Kernel& kernel);

/// The least work that a kernel does. Masks and run-time lengths are not taken off.
struct Cost {
  double flops = 0;
  double bytes = 0;
};

Cost cost_of(const Kernel& kernel);

/// Each step with its implementation, operands and instructions.
Listing list_steps(const Program& program, const Placement& target);

/// Each storage with its place and lifetime.
Listing list_storages(const Program& program);

}  // namespace warploom::compile
