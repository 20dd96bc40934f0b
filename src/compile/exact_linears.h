#pragma once

#include "compile/target.h"

namespace warploom::compile {

/// Turns each exact_linear into linears that are exact on `target`.
Graph expand_exact_linears(const Graph& graph, const Target& target);

}  // namespace warploom::compile
