#pragma once

#include <vector>

#include "warploom/graph.h"

namespace warploom::ir {

enum class Level {
  hir,  ///< Any op but the compiler's own.
  mir,  ///< Primitives, and attention where a backend has a kernel for it.
};

/// One tensor for each distinct input and state: the declared ones, then the others as first used.
std::vector<Tensor> inputs_of(const Graph& graph);

/// Throws unless every node obeys its type rule and belongs to `level`, names are unambiguous, and
/// the writes to each state form one chain.
void verify(const Graph& graph, Level level);

/// The part of that which needs no sizes: the graph does something, and its names are distinct.
void verify_signature(const Graph& graph);

}  // namespace warploom::ir
