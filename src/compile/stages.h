#pragma once

// A graph whose sizes, branches or loops depend on data runs as several programs. Between them the
// host reads the deciding values.

#include <set>
#include <string>
#include <vector>

#include "ir/subgraphs.h"

namespace warploom::compile {

/// Stages find their inputs, and leave their results, in a table of named values.
struct Stage {
  /// Straight-line work. Outputs that are not `handed_on` are those of the whole graph.
  Graph graph;
  std::set<std::string, std::less<>> handed_on;

  /// Or else, a result of a branch or a loop, with the names of that node's inputs and results.
  Tensor control;
  std::vector<std::string> operands, results;

  /// The sizes that are known after it, each with the value that it is read from.
  std::vector<std::pair<Dim, std::string>> sizes;
};

/// What a graph is given, besides its ports.
struct Given {
  std::vector<NamedTensor> values;  ///< A subgraph's parameters.
  Dims sizes;
};

/// Work is done in the first stage that needs it. `wanted` are sizes to read even if no node has
/// them.
std::vector<Stage> split_into_stages(const Graph& graph, const Given& given, const Dims& wanted);

}  // namespace warploom::compile
