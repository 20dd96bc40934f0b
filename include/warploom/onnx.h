#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/executable.h"
#include "warploom/reporter.h"

namespace warploom {

namespace onnx {
struct Model;
}

struct OnnxAxis {
  std::optional<std::int64_t> size;  ///< Absent if the inputs decide it.
  std::string name;                  ///< Such as "batch_size"; may be empty.
};

/// An input or output, as the file declares it.
struct OnnxPort {
  std::string name;
  DType dtype = DType::f32;
  std::optional<std::vector<OnnxAxis>> axes;  ///< Absent if not even the rank is declared.
};

/// A graph with random ops that have no seed has this input too: their key, i64 []. An OnnxRunner
/// that is not given one takes a new key for each run.
constexpr std::string_view random_key_input = "warploom.random_key";

/// A model specialised for some inputs.
struct OnnxGraph {
  /// Its ports are the model's, less those below.
  Graph graph;

  /// The inputs that are built into the graph, as their values decide a shape or a branch. For
  /// other values, specialise again.
  NamedArrays fixed_inputs;
};

/// An ONNX file. Immutable and thread-safe; copies, and all its graphs, share the weights.
class OnnxModel {
 public:
  /// `model` is a path, or "owner/repo/path.onnx" on the Hugging Face hub with an optional
  /// "@revision". A path that exists comes first.
  explicit OnnxModel(const std::string& model, const Reporter& reporter = {});

  const std::vector<OnnxPort>& inputs() const;
  const std::vector<OnnxPort>& outputs() const;

  /// The graph for inputs with the shapes of these. If the model needs ops, attributes or types
  /// that Warploom lacks, one error lists them all.
  OnnxGraph specialise(const NamedArrays& inputs) const;

  /// The model with these inner values as further outputs. Their ports declare no type or shape.
  OnnxModel with_outputs(const std::vector<std::string>& names) const;

  /// The ports, the ops and the size of the weights, as text.
  std::string summary() const;

  /// For the importer; the type is not public.
  const onnx::Model& contents() const { return *model_; }

 private:
  std::shared_ptr<const onnx::Model> model_;
};

}  // namespace warploom
