#pragma once

#include <unordered_set>

#include "ir/node.h"

namespace warploom::compile {

/// Where regions end: the computed values that go to memory, because a matmul, attention, routine
/// or lookup reads them, or because more than one kernel does.
std::unordered_set<const ir::Node*> find_region_boundaries(const Graph& graph);

/// Whether `x` reduces several axes that lie further apart than one that it keeps, as a global pool
/// does when the channels are last. It cannot share a kernel with work in the order of memory.
bool reduces_across_memory(const Tensor& x);

}  // namespace warploom::compile
