#pragma once

// `run`, `inspect` and `bench` on an ONNX file, which has one graph and no config.

#include "cli/graph_request.h"
#include "models/common/workload.h"
#include "warploom/onnx.h"

namespace warploom::cli {

/// Whether MODEL ends in .onnx, before any "@revision".
bool names_onnx(std::string_view model);

/// Of the .npy file for a port. Names in ONNX files often have slashes.
std::string file_stem(std::string name);

/// A model and its inputs.
struct OnnxRequest {
  OnnxModel model;
  CompileOptions options;
  NamedArrays inputs;  ///< In their ports' types, and with a key for random ops.

  /// For these very inputs, so that its sizes are numbers.
  Graph graph(const Device& device) const;
};

/// With `made_up_batch`, inputs that have no file are made up, with that many rows or the shape
/// that --shape gives.
OnnxRequest request_onnx(const CommonArguments& common, const GraphArguments& arguments,
                         std::optional<std::int64_t> made_up_batch, Console& console);

/// Sets the inputs, runs, and reads the outputs.
Workload onnx_workload(const OnnxRequest& request, const Device& device);

}  // namespace warploom::cli
