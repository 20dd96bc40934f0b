#pragma once

#include "import/onnx/model.h"
#include "ir/guards.h"

namespace warploom::onnx {

/// Refuses inputs that are missing, unknown or misshapen, and converts the rest to their ports'
/// types.
NamedArrays checked_inputs(const Model& model, const NamedArrays& inputs);

/// See OnnxModel::specialise.
OnnxGraph specialise(const Model& model, const NamedArrays& inputs);

/// What has been seen to change from call to call.
struct Variation {
  std::set<std::pair<std::string, std::size_t>> axes;
  std::set<std::string, std::less<>> values;  ///< Small inputs, which are then not built in.
};

struct TraceOptions {
  Variation variation;
  /// Where the first part of the model runs, if its results decide how the rest is imported.
  Device device;
  CompileOptions compile;
};

/// A graph for a Function. It is right for inputs that have these axes and fixed values, and whose
/// sizes pass the guards.
struct Trace {
  Graph graph;
  std::map<std::string, Dims> axes;
  NamedArrays fixed_inputs;
  ir::Guards guards;
};

/// `inputs` have been checked, and have a random key.
Trace trace(const Model& model, const NamedArrays& inputs, const TraceOptions& options);

/// The graph for these very inputs, with numbers for the sizes that depend on their values.
Graph graph_at(const Model& model, const NamedArrays& inputs, const TraceOptions& options);

}  // namespace warploom::onnx
