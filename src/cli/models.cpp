#include "cli/models.h"

#include <filesystem>

#include "base/fail.h"
#include "formats/blank_weights.h"

namespace warploom::cli {
namespace {

/// The type of a named precision, and otherwise the one that the model was published in.
DType random_weight_type(const Config& config, const std::string& precision) {
  const std::string name =
      precision != "auto" ? precision : config.string("dtype", config.string("torch_dtype", ""));
  if (name == "f16" || name == "float16") return DType::f16;
  if (name == "bf16" || name == "bfloat16") return DType::bf16;
  return DType::f32;
}

Config config_alone(std::string model, Console& console) {
  if (const std::filesystem::path path = model; path.extension() == ".json") {
    Config config = Config::read(path);
    if (!config.contains("_class_name")) return config;
    model = std::filesystem::absolute(path)
                .parent_path()
                .string();  // diffusers has a config for each part.
  }
  return registry::read_model(Checkpoint(model, console.reporter()), false).config;
}

Model make_up_model(const CommonArguments& common, const LoadOptions& options, Console& console) {
  const Config config = config_alone(common.model, console);
  const DType type = common.quantize.empty() ? random_weight_type(config, common.precision)
                                             : parse_dtype(common.quantize);
  const ModelKind& kind = registry::kind_of(config);
  if (kind.weight_shapes == nullptr)
    reject("--random-weights does not apply to this kind of model");
  const std::map<std::string, Shape> shapes = kind.weight_shapes(config);
  return {config, options.never_run
                      ? formats::blank_weights(shapes, type, console.reporter())
                      : random_weights(shapes, type, common.seed, console.reporter())};
}

}  // namespace

Model load_model(const CommonArguments& common, const LoadOptions& options, Console& console) {
  if (options.random_weights) return make_up_model(common, options, console);
  const Checkpoint checkpoint = open_checkpoint(common.model, common, console);
  return options.any_kind ? registry::list_model(checkpoint)
                          : registry::read_model(checkpoint, true);
}

}  // namespace warploom::cli
