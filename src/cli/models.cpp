#include "cli/models.h"

#include <fmt/format.h>

#include <filesystem>

#include "base/fail.h"

namespace warploom::cli {
namespace {

const std::vector<ModelKind>& model_kinds() {
  static const std::vector<ModelKind> kinds = {whisper_kind()};
  return kinds;
}

/// The type of a named precision, and otherwise the one that the model was published in.
DType random_weight_type(const Config& config, const std::string& precision) {
  const std::string name =
      precision != "auto" ? precision : config.string("dtype", config.string("torch_dtype", ""));
  if (name == "f16" || name == "float16") return DType::f16;
  if (name == "bf16" || name == "bfloat16") return DType::bf16;
  return DType::f32;
}

Model make_up_model(const CommonArguments& common, Console& console) {
  const Config config = std::filesystem::path(common.model).extension() == ".json"
                            ? Config::read(common.model)
                            : Checkpoint(common.model, console.reporter()).config();
  return {config, random_weights(kind_of(config).weight_shapes(config),
                                 random_weight_type(config, common.precision), common.seed)};
}

}  // namespace

const ModelKind* find_kind(const Config& config) {
  for (const ModelKind& kind : model_kinds()) {
    if (kind.model_type == config.string("model_type", "")) return &kind;
  }
  return nullptr;
}

const ModelKind& kind_of(const Config& config) {
  if (const ModelKind* kind = find_kind(config)) return *kind;
  std::vector<std::string_view> known;
  for (const ModelKind& kind : model_kinds()) known.push_back(kind.model_type);
  fail(ErrorKind::unsupported, "{} has the model_type '{}'; Warploom runs: {}", config.origin(),
       config.string("model_type", ""), fmt::join(known, ", "));
}

Model load_model(const CommonArguments& common, const LoadOptions& options, Console& console) {
  if (options.random_weights) return make_up_model(common, console);
  const Checkpoint checkpoint(common.model, console.reporter());
  if (options.any_kind) {
    return {checkpoint.optional_config("config.json").value_or(Config()), checkpoint.weights()};
  }
  const Config config = checkpoint.config();
  kind_of(config);  // Refuses a wrong model before its weights are fetched.
  return {config, checkpoint.weights()};
}

const Shape& shape_of(const NamedArrays& inputs, std::string_view name,
                      const std::vector<std::string_view>& axes) {
  const auto found = inputs.find(name);
  if (found == inputs.end()) {
    reject("the graph needs '{0}' [{1}]; give it with --input {0}=FILE.npy", name,
           fmt::join(axes, ", "));
  }
  const Shape& shape = found->second.shape();
  if (shape.size() != axes.size() || element_count(shape) == 0) {
    reject("'{}' must be a non-empty [{}], and is {}", name, fmt::join(axes, ", "),
           to_string(shape));
  }
  return shape;
}

}  // namespace warploom::cli
