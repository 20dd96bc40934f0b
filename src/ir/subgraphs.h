#pragma once

// Nodes that hold graphs. They never reach the compiler: a Function runs them between its stages.

#include <functional>

#include "ir/node.h"

namespace warploom::ir {

/// The nodes between `parameters` and `results`. A parameter is a stand-in for a loop's value, or a
/// tensor of the enclosing graph.
struct Subgraph {
  std::vector<Tensor> parameters;
  std::vector<Tensor> results;
};

/// Input 0 is a boolean, and the others are the parameters of each subgraph. The results are the
/// values, and then one i64 for each of their axes that `open_axes` lists.
struct ControlFlow : Op {
  struct OpenAxis {
    int value, axis;
  };

  std::string identity() const override;
  Dims sizes() const override { return outer_sizes; }
  Types infer(Inputs inputs) const override;

  Types value_types;
  std::vector<OpenAxis> open_axes;  ///< Those whose sizes only the run can tell.
  Dims outer_sizes;                 ///< The named sizes that come from the enclosing graph.
};

struct Branch final : ControlFlow {
  std::string_view name() const override { return "cond"; }

  Subgraph if_true, if_false;
};

/// The body's first parameters are the values. It gives the next condition, then the next values.
struct Loop final : ControlFlow {
  std::string_view name() const override { return "while_loop"; }

  Subgraph body;
};

/// Like topological_order, and a node also follows the tensors that its sizes are read from. The
/// walk leaves out the tensors for which `is_given`, and all that only those depend on.
std::vector<Tensor> dependency_order(const std::vector<Tensor>& roots,
                                     const std::function<bool(const Tensor&)>& is_given);

struct Atom;

/// Visits the named sizes of a node's results and attributes.
void for_each_symbol(const Node& node, const std::function<void(const Atom&)>& visit);

}  // namespace warploom::ir
