#pragma once

// What `run`, `inspect` and `bench` need to know of each kind of model.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cli/bench.h"
#include "cli/commands.h"
#include "models/common/workload.h"
#include "warploom/checkpoint.h"
#include "warploom/executable.h"

namespace warploom::cli {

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

struct ModelKind {
  std::vector<std::string_view> model_types;  ///< As in config.json.
  std::vector<NamedGraph> graphs;
  std::map<std::string, Shape> (*weight_shapes)(const Config& config);
  std::vector<Workload> (*workloads)(const Model& model, const Device& device, Precision precision,
                                     const BenchArguments& arguments);

  /// Of the flags that `bench` has for only some models, those that the workloads follow.
  std::vector<std::string_view> bench_flags;

  /// What the automatic precision is on a GPU. Without it, the compile profile decides.
  DType (*half_type)(const Model& model) = nullptr;
};

ModelKind whisper_kind();
ModelKind decoder_kind();
ModelKind sam3_kind();
ModelKind flux2_kind();

/// Null if Warploom has no such model; `kind_of` throws instead.
const ModelKind* find_kind(const Config& config);
const ModelKind& kind_of(const Config& config);

struct LoadOptions {
  bool random_weights = false;  ///< Then the model may be a config.json.
  bool any_kind = false;
  bool never_run = false;  ///< Then random matrices need not be filled.
};
Model load_model(const CommonArguments& common, const LoadOptions& options, Console& console);

/// The shape of an input that must be given, and must have as many axes as `axes` names.
const Shape& shape_of(const NamedArrays& inputs, std::string_view name,
                      const std::vector<std::string_view>& axes);

/// That of "input_ids".
const Shape& ids_shape(const NamedArrays& inputs);

/// Adds an input of slots if it is absent: row i uses slot i. Returns how many a new cache needs.
std::int64_t complete_slots(NamedArrays& inputs, const std::string& name, std::int64_t batch);

/// A step is a prefill of one token, which has to be told where the cached ones end.
void check_step_inputs(const NamedArrays& inputs);

/// The options of a compile profile, as they suit this model.
CompileOptions options_for(const Model& model, std::string_view profile, Precision precision);

}  // namespace warploom::cli
