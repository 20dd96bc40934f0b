#pragma once

#include <functional>
#include <vector>

#include "ir/node.h"

namespace warploom::ir {

/// A graph's declared inputs, outputs and updates.
std::vector<Tensor> roots_of(const Graph& graph);

/// One result of each node that `roots` depend on, with inputs before their users. The walk stops
/// short of the tensors for which `is_given`.
std::vector<Tensor> topological_order(const std::vector<Tensor>& roots,
                                      const std::function<bool(const Tensor&)>& is_given = {});

/// Gives the value that takes the place of `original`. `rebuilt` is the same op on the inputs that
/// have already been rewritten; returning it changes nothing.
using Rule = std::function<Tensor(const Tensor& original, const Tensor& rebuilt)>;

/// Applies a rule to each value, inputs first. What the result does not depend on is gone, so no
/// graph ever holds dead code.
Graph rewrite(const Graph& graph, const Rule& rule);

/// The graph with numbers for its named sizes.
Graph with_sizes(const Graph& graph, SizeEvaluator& sizes);

/// Replaces composites by their definitions, except those that `keep` returns true for. Values with
/// no elements are left only as inputs and outputs.
Graph lower(const Graph& graph, const std::function<bool(const Tensor&)>& keep = {});

}  // namespace warploom::ir
