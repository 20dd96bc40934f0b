#pragma once

#include "cli/models.h"

namespace warploom::cli {

/// A named graph, built for the sizes of its input files.
struct GraphRequest {
  Graph graph;
  CompileOptions options;
  NamedArrays inputs;  ///< As they were read; a folder may add some that the graph does not have.
};

/// A later folder overrides an earlier one, and a named file overrides them all.
NamedArrays read_inputs(const GraphArguments& arguments);

/// With `allow_example`, a graph that is given no files gets typical sizes.
GraphRequest request_graph(const Model& model, const Device& device, const CommonArguments& common,
                           const GraphArguments& arguments, bool allow_example);

}  // namespace warploom::cli
