#include "cli/models.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "base/fail.h"
#include "formats/blank_weights.h"
#include "models/decoder/gguf.h"
#include "models/flux2/source.h"

namespace warploom::cli {
namespace {

const std::vector<ModelKind>& model_kinds() {
  static const std::vector<ModelKind> kinds = {whisper_kind(), decoder_kind(), sam3_kind(),
                                               flux2_kind()};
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

Config config_alone(std::string model, Console& console) {
  if (const std::filesystem::path path = model; path.extension() == ".json") {
    Config config = Config::read(path);
    if (!config.contains("_class_name")) return config;
    model = std::filesystem::absolute(path).parent_path();  // diffusers has a config for each part.
  }
  const Checkpoint checkpoint(model, console.reporter());
  return flux2::is_flux2(checkpoint) ? flux2::open_whole(checkpoint, false).config
                                     : decoder::read_decoder_config(checkpoint);
}

Model make_up_model(const CommonArguments& common, const LoadOptions& options, Console& console) {
  const Config config = config_alone(common.model, console);
  const DType type = common.quantize.empty() ? random_weight_type(config, common.precision)
                                             : parse_dtype(common.quantize);
  const std::map<std::string, Shape> shapes = kind_of(config).weight_shapes(config);
  return {config, options.never_run
                      ? formats::blank_weights(shapes, type, console.reporter())
                      : random_weights(shapes, type, common.seed, console.reporter())};
}

}  // namespace

const ModelKind* find_kind(const Config& config) {
  for (const ModelKind& kind : model_kinds()) {
    if (std::ranges::count(kind.model_types, config.string("model_type", "")) != 0) return &kind;
  }
  return nullptr;
}

const ModelKind& kind_of(const Config& config) {
  if (const ModelKind* kind = find_kind(config)) return *kind;
  std::vector<std::string_view> known;
  for (const ModelKind& kind : model_kinds()) {
    known.insert(known.end(), kind.model_types.begin(), kind.model_types.end());
  }
  fail(ErrorKind::unsupported, "{} has the model_type '{}'; Warploom runs: {}", config.origin(),
       config.string("model_type", ""), fmt::join(known, ", "));
}

Model load_model(const CommonArguments& common, const LoadOptions& options, Console& console) {
  if (options.random_weights) return make_up_model(common, options, console);
  const Checkpoint checkpoint = open_checkpoint(common.model, common, console);
  if (flux2::is_flux2(checkpoint)) {
    flux2::Part whole = flux2::open_whole(checkpoint, true);
    return {std::move(whole.config), std::move(whole.weights)};
  }
  if (options.any_kind) {
    const Config metadata = checkpoint.gguf().value_or(Config());
    return {checkpoint.optional_config("config.json").value_or(metadata), checkpoint.weights()};
  }
  if (decoder::is_llama_cpp_file(checkpoint)) {
    auto [config, weights] = decoder::open_decoder_source(checkpoint);
    return {std::move(config), std::move(weights)};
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

const Shape& ids_shape(const NamedArrays& inputs) {
  return shape_of(inputs, "input_ids", {"batch", "tokens"});
}

std::int64_t complete_slots(NamedArrays& inputs, const std::string& name, std::int64_t batch) {
  std::vector<std::int64_t> rows(batch);
  std::iota(rows.begin(), rows.end(), 0);
  inputs.try_emplace(name, Shape{batch}, rows);
  shape_of(inputs, name, {"batch"});
  const Array slots = inputs.at(name).to(DType::i32);
  return std::max<std::int64_t>(0, std::ranges::max(slots.values<std::int32_t>())) + 1;
}

void check_step_inputs(const NamedArrays& inputs) {
  if (const Shape& ids = shape_of(inputs, "input_ids", {"batch", "tokens"}); ids[1] != 1) {
    reject("step takes one token for each row, and 'input_ids' is {}; use prefill", to_string(ids));
  }
  shape_of(inputs, "cache_lengths", {"batch"});
}

CompileOptions options_for(const Model& model, std::string_view profile, Precision precision) {
  CompileOptions options = CompileOptions::profile(profile, precision);
  if (const auto half_type = kind_of(model.config).half_type) options.half_type = half_type(model);
  return options;
}

}  // namespace warploom::cli
