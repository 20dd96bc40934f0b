#pragma once

// Looking inside a graph.

#include <optional>
#include <string>
#include <vector>

#include "warploom/function.h"

namespace warploom {

/// `graph`, with more of its values as outputs. A name is that of a NameScope, for the last value
/// made in it, or a number such as "%12", as describe() shows them at the stage `hir`.
Graph with_outputs(const Graph& graph, const std::vector<std::string>& names);

/// Runs the graph, and describes the first op that makes a NaN. Infinities are ordinary in masks,
/// so the first op that makes one is given only if there is no NaN, and an output has one.
std::optional<std::string> first_not_finite(const Graph& graph, const NamedArrays& inputs,
                                            const Device& device,
                                            const CompileOptions& options = {});

}  // namespace warploom
