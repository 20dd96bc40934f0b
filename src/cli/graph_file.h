#pragma once

// `run`, `inspect` and `bench` on an ONNX or .pt2 file, which has one graph and no config.

#include "cli/graph_request.h"
#include "import/model_file.h"
#include "models/common/workload.h"
#include "warploom/graph_model.h"

namespace warploom::cli {

using imports::names_graph_file;

/// Of the .npy file for a port. Names in ONNX files often have slashes.
std::string file_stem(std::string name);

/// A model and its inputs.
struct FileRequest {
  GraphModel model;
  CompileOptions options;
  NamedArrays inputs;  ///< In their ports' types, and with a key for random ops.

  /// For these very inputs, so that its sizes are numbers.
  Graph graph(const Device& device) const;
};

/// With `made_up_batch`, inputs that have no file are made up, with that many rows or the shape
/// that --shape gives.
FileRequest request_file(const CommonArguments& common, const GraphArguments& arguments,
                         std::optional<std::int64_t> made_up_batch, Console& console);

/// Sets the inputs, runs, and reads the outputs.
Workload file_workload(const FileRequest& request, const Device& device);

}  // namespace warploom::cli
