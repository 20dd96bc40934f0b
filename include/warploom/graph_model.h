#pragma once

// A model that is a graph in a file: .onnx, or .pt2 from torch.export.save.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/function.h"
#include "warploom/reporter.h"

namespace warploom {

namespace imports {
struct ModelFile;
}

struct ModelAxis {
  std::optional<std::int64_t> size;  ///< Absent if the inputs decide it.
  std::string name;                  ///< Such as "batch_size"; may be empty.
};

/// An input or output, as the file declares it.
struct ModelPort {
  std::string name;
  DType dtype = DType::f32;
  std::optional<std::vector<ModelAxis>> axes;  ///< Absent if not even the rank is declared.
};

/// A graph with random ops that have no seed has this input too: their key, i64 []. A GraphRunner
/// that is not given one takes a new key for each run.
constexpr std::string_view random_key_input = "warploom.random_key";

/// A model specialised for some inputs.
struct SpecialisedGraph {
  /// Its ports are the model's, less those below. Each of its buffers is an input and an output.
  Graph graph;

  /// The inputs that are built into the graph, as their values decide a shape or a branch. For
  /// other values, specialise again.
  NamedArrays fixed_inputs;
};

/// Immutable and thread-safe; copies, and all its graphs, share the weights.
class GraphModel {
 public:
  /// `model` is a path, or "owner/repo/path.onnx" on the Hugging Face hub with an optional
  /// "@revision". A path that exists comes first. A file that does not end in .pt2 is read as ONNX.
  explicit GraphModel(const std::string& model, const Reporter& reporter = {});

  const std::vector<ModelPort>& inputs() const;
  const std::vector<ModelPort>& outputs() const;

  /// The buffers that a call updates, as the file has them.
  const NamedArrays& buffers() const;

  /// The graph for inputs with the shapes of these. If the model needs ops, attributes or types
  /// that Warploom lacks, one error lists them all.
  SpecialisedGraph specialise(const NamedArrays& inputs) const;

  /// The model with these inner values or buffers as further outputs.
  GraphModel with_outputs(const std::vector<std::string>& names) const;

  /// The ports, the ops and the size of the weights, as text.
  std::string summary() const;

  /// For the importers; the type is not public.
  const imports::ModelFile& contents() const { return *file_; }

 private:
  std::shared_ptr<const imports::ModelFile> file_;
};

/// Runs a model on inputs of any shapes, as a Function does. The axes that it has seen change
/// become named sizes. Copies are cheap, and may be used from several threads.
///
/// It keeps the model's buffers from call to call, and copies share them. Calls that update
/// buffers run one at a time.
class GraphRunner {
 public:
  GraphRunner(GraphModel model, Device device,
              CompileOptions options = CompileOptions::profile("encoder"));

  const GraphModel& model() const;

  /// Inputs are converted to the model's types, as by Array::to. One with the name of a buffer
  /// replaces that before the call.
  NamedArrays operator()(const NamedArrays& inputs) const;

  /// Times each kernel of a call, as Context::profile does. The buffers stay as they are.
  std::vector<KernelProfile> profile(const NamedArrays& inputs, int runs = 5) const;

  NamedArrays buffers() const;
  /// Gives the buffers the values that the file has.
  void reset() const;

  FunctionCounts counts() const;

 protected:
  GraphRunner(std::shared_ptr<const GraphModel> model, Device device, CompileOptions options);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace warploom
