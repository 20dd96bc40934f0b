#pragma once

// What GraphModel and GraphRunner ask of a format.

#include <map>
#include <set>

#include "ir/guards.h"
#include "warploom/graph_model.h"

namespace warploom::imports {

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
  /// Further outputs of the graph that must be true, each with what to say if it is not.
  std::map<std::string, std::string> assertions;
};

struct Inventory {
  std::string format;  ///< Such as "ONNX opset 17".
  std::map<std::string, int> ops;
  double parameters = 0, bytes = 0;
};

struct ModelFile {
  virtual ~ModelFile() = default;

  virtual Inventory inventory() const = 0;
  /// The ops, attributes and types that cannot be imported; empty if there are none.
  virtual std::string lacking() const = 0;
  virtual bool has_weight(const std::string& name) const = 0;
  /// Throws for inputs that fit their ports and that the model still does not take.
  virtual void check_sizes(const NamedArrays& /*inputs*/) const {}
  virtual std::shared_ptr<const ModelFile> with_outputs(
      const std::vector<std::string>& names) const = 0;

  /// `inputs` have been checked. With no options, nothing is run, every size of an input is a
  /// number, and there are no assertions.
  virtual Trace trace(const NamedArrays& inputs, const TraceOptions* options) const = 0;

  std::string origin;
  std::vector<ModelPort> inputs, outputs;
  NamedArrays buffers;
  std::map<std::string, Shape> traced_shapes;           ///< Of the inputs, where the file says.
  std::map<std::string, std::int64_t> traced_integers;  ///< Of those that are numbers.
};

/// Whether a name ends in .onnx or .pt2, before any "@revision".
bool names_graph_file(std::string_view model);

/// Such as "i64[batch_size, 128]".
std::string declared_type(const ModelPort& port);

/// Throws an error that lists what is lacking, if anything is.
void require_supported(const ModelFile& file);

/// Refuses inputs that are missing, unknown or misshapen, and converts the rest to their ports'
/// types. Buffers that are not given are added as the file has them.
NamedArrays checked_inputs(const ModelFile& file, const NamedArrays& inputs);

/// Whether it is one program, whose sizes the inputs' shapes decide.
bool is_straight(const Graph& graph);

/// The graph for these very inputs, with numbers for the sizes that depend on their values.
Graph graph_at(const ModelFile& file, const NamedArrays& inputs, const TraceOptions& options);

}  // namespace warploom::imports
