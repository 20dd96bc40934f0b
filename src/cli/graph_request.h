#pragma once

#include "cli/models.h"

namespace warploom::cli {

/// Which of a model's graphs to build, for which inputs, and how to compile it.
struct GraphArguments {
  std::string name;
  std::vector<std::string> inputs;  ///< Each NAME=FILE.
  std::vector<std::string> input_dirs;
  std::string profile;
  std::string fusion;
  std::vector<std::string> on_host;
  std::vector<std::string> shapes;  ///< Each NAME=1x3x224x224, for an input that is made up.
};

/// MODEL, which it returns, --input and --input-dir.
Flag add_input_flags(Flags& flags, CommonArguments& common, std::vector<std::string>& inputs,
                     std::vector<std::string>& input_dirs);

/// Those of `arguments`, and MODEL.
Flag add_graph_flags(Flags& flags, CommonArguments& common, GraphArguments& arguments);

/// Applies --fusion and --on-host.
CompileOptions with_overrides(CompileOptions options, const GraphArguments& arguments);

/// The NAME of NAME=FILE.
std::string name_of(const std::string& assignment);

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
