#pragma once

// What a kind of model declares. Commands, routes and bindings know only this.

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/gguf_writer.h"
#include "models/common/workload.h"
#include "warploom/executable.h"
#include "warploom/tasks.h"

namespace warploom {
class Transcriber;
class TextGenerator;
class ImageGenerator;
class Segmenter;
class Embedder;
class Reranker;
}  // namespace warploom

namespace warploom::registry {

struct Model {
  Config config;
  Weights weights;
};

struct NamedGraph {
  std::string_view name;
  std::string_view profile;

  /// Takes its sizes from `inputs`, and adds those that have a default.
  Graph (*build)(const Model& model, NamedArrays& inputs, DType state_type);

  /// Inputs of typical sizes, for looking at the graph.
  NamedArrays (*example)(const Config& config);
};

/// What `bench` is asked to time.
struct WorkloadSizes {
  int batch = 1;
  int beam_size = 1;
  std::int64_t prompt_tokens = 0, new_tokens = 0, cached_tokens = 0;
  std::int64_t image_width = 0, image_height = 0;
  bool reuse = false, quantize_cache = false;
};

template <typename Interface>
using Opener = std::shared_ptr<Interface> (*)(const Checkpoint&, const Device&,
                                              const ModelOptions&);

/// The opener for a class that is made from its three arguments.
template <typename Interface, typename Pipeline>
std::shared_ptr<Interface> open_as(const Checkpoint& checkpoint, const Device& device,
                                   const ModelOptions& options) {
  return std::make_shared<Pipeline>(checkpoint, device, options);
}

/// Null for a task that the model does not have.
struct Tasks {
  Opener<Transcriber> transcribe = nullptr;
  Opener<TextGenerator> generate = nullptr;
  Opener<ImageGenerator> imagine = nullptr;
  Opener<Segmenter> segment = nullptr;
  Opener<Embedder> embed = nullptr;
  Opener<Reranker> rerank = nullptr;
};

/// Only `model_types` is required.
struct ModelKind {
  std::vector<std::string_view> model_types;  ///< As in config.json.

  /// For files that state no model_type. It fetches as little as it can.
  bool (*recognises)(const Checkpoint& checkpoint) = nullptr;
  /// Gives what it recognises a config with such a type, and the names that the graphs use.
  Model (*read)(const Checkpoint& checkpoint, bool with_weights) = nullptr;
  /// `inspect` lists a file's own names and metadata, and not what `read` makes of them.
  bool lists_as_stored = false;

  Tasks tasks;
  /// For a kind of which each model has only one of those.
  Task (*task_of)(const Checkpoint& checkpoint) = nullptr;
  std::map<Task, std::string_view>
      default_models;  ///< The first row that has one for a task counts.
  /// What to do on a machine that cannot download that model.
  std::string_view instead_of_default{};
  std::string (*expand_name)(std::string_view name) = nullptr;  ///< From a short name to a hub id.

  std::vector<NamedGraph> graphs;
  std::map<std::string, Shape> (*weight_shapes)(const Config& config) = nullptr;

  std::vector<Workload> (*workloads)(const Model& model, const Device& device, Precision precision,
                                     const WorkloadSizes& sizes) = nullptr;
  /// Of the flags that `bench` has for only some models, those that the workloads follow.
  std::vector<std::string_view> bench_flags;

  /// What the automatic precision is on a GPU. Without it, the compile profile decides.
  DType (*half_type)(const Model& model) = nullptr;

  /// For a GGUF layout that other programs expect. Without one, tensors keep their names, and the
  /// config and the tokenizer go along as files.
  std::optional<formats::GgufContents> (*describe_for_gguf)(const Checkpoint& source,
                                                            const Reporter& reporter) = nullptr;
};

/// The layout without `describe_for_gguf`, for these weights of the source.
formats::GgufContents describe_as_named(const Checkpoint& source, const Weights& weights);

void carry_weights(const Weights& weights, const std::string& prefix,
                   formats::GgufContents& contents);

/// Puts a text file of the source into the metadata. Returns whether it has that file.
bool carry_file(const Checkpoint& source, std::string_view file, formats::GgufContents& contents);

}  // namespace warploom::registry
