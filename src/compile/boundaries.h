#pragma once

#include <unordered_set>

#include "ir/node.h"

namespace warploom::compile {

/// Where regions end: the computed values that go to memory, because a matmul, attention, routine
/// or lookup reads them, or because more than one kernel does.
std::unordered_set<const ir::Node*> find_region_boundaries(const Graph& graph);

}  // namespace warploom::compile
