#pragma once

// The meaning of a graph: its primitives evaluated one by one, in f64, with no optimisation.
// It folds constants and is the oracle of the op suite. It is far too slow for models.

#include <map>
#include <string>

#include "warploom/graph.h"

namespace warploom::ir {

using ArraysByName = std::map<std::string, Array, std::less<>>;

/// Gives the outputs and the final states. States that are not given start as zeros.
ArraysByName evaluate(const Graph& graph, const ArraysByName& inputs = {});

}  // namespace warploom::ir
