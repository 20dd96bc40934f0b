#pragma once

#include <optional>

#include "warploom/graph.h"

namespace warploom::compile {

/// A graph in two parts, of which the first need run only once for each set of sizes.
struct SizeWork {
  Graph once;  ///< Depends on constants and named sizes alone, as a table of positions does.
  Graph rest;  ///< Has the outputs of `once` as further inputs.
  Dim cost;    ///< The elements that `once` reads and writes.
};

/// Absent if all such work is cheap enough to do inside other kernels.
std::optional<SizeWork> split_size_work(const Graph& graph);

}  // namespace warploom::compile
