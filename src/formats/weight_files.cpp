#include "formats/weight_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/parse.h"
#include "formats/gguf_reader.h"
#include "formats/safetensors.h"
#include "formats/torch/reader.h"

namespace warploom::formats {
namespace {

/// In the order of preference.
constexpr std::array usual_names{
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.bin",
    "diffusion_pytorch_model.bin.index.json",
};

WeightStore map_shards(FileSource& source, const std::filesystem::path& index_path) {
  const Config index = Config::read(index_path).object("weight_map");
  std::map<std::string, std::vector<std::string>> shards;
  for (const std::string& weight : index.keys()) shards[index.string(weight)].push_back(weight);

  WeightStore store{.origin = index.origin()};
  for (const auto& [name, weights] : shards) {
    if (!stays_inside(name)) {
      fail(ErrorKind::bad_data, "{} names the shard \"{}\", which is outside the model's folder",
           index.origin(), name);
    }
    WeightStore shard = map_weights_file(source.fetch(name));
    for (const std::string& weight : weights) {
      if (!store.weights.insert(shard.weights.extract(weight)).inserted) {
        fail(ErrorKind::bad_data, "{} places \"{}\" in the shard {}, which does not hold it",
             index.origin(), weight, name);
      }
    }
  }
  return store;
}

/// Looking at the local files first spares a cached model the questions to the hub.
const char* local_name(FileSource& source) {
  const auto* found = std::ranges::find_if(
      usual_names, [&](const char* name) { return source.find_local(name).has_value(); });
  return found != usual_names.end() ? *found : nullptr;
}

/// compressed-tensors describes each group of layers.
bool is_plain_fp8(const Config& settings) {
  if (!settings.contains("config_groups")) return false;
  const Config groups = settings.object("config_groups");
  return std::ranges::all_of(groups.keys(), [&](const std::string& name) {
    if (!groups.object(name).contains("weights")) return true;
    const Config weights = groups.object(name).object("weights");
    const std::string strategy = weights.string("strategy", "tensor");
    return weights.string("type", "") == "float" && weights.integer("num_bits", 8) == 8 &&
           (strategy == "tensor" || strategy == "channel");
  });
}

std::string packing_in(const Config& config) {
  const char* key = config.contains("quantization_config") ? "quantization_config" : "quantization";
  if (!config.contains(key)) return {};
  const Config settings = config.object(key);
  const std::string method = to_lower(settings.string("quant_method", ""));
  if (method.empty()) {
    const bool is_bitsandbytes =
        settings.boolean("load_in_4bit", false) || settings.boolean("load_in_8bit", false);
    return is_bitsandbytes ? "bitsandbytes" : settings.contains("bits") ? "MLX" : "";
  }
  if (method == "mxfp4") return {};
  if (method == "fp8") return settings.contains("weight_block_size") ? "FP8 with block scales" : "";
  if (method == "modelopt") {
    return settings.string("quant_algo", "FP8") == "FP8" ? "" : "ModelOpt";
  }
  if (method == "compressed-tensors") {
    return settings.string("format", "") == "dense" || is_plain_fp8(settings) ? "" : method;
  }
  if (method == "quark") {
    const Config weight = settings.object("global_quant_config").object("weight");
    return weight.string("dtype") == "fp8_e4m3" ? "" : method;
  }
  return method == "fbgemm_fp8" ? "" : method;
}

}  // namespace

WeightStore map_weights_file(const std::filesystem::path& path) {
  return is_torch_file(path.native()) ? map_torch(path) : map_safetensors(path);
}

WeightStore map_weights(FileSource& source) {
  const char* name = local_name(source);
  if (name == nullptr) {
    const auto* found =
        std::ranges::find_if(usual_names, [&](const char* each) { return source.contains(each); });
    name = found != usual_names.end() ? *found : usual_names[0];
  }
  const std::filesystem::path path = source.fetch(name);
  return path.extension() == ".json" ? map_shards(source, path) : map_weights_file(path);
}

bool has_local_weights(FileSource& source) { return local_name(source) != nullptr; }

std::string find_only_gguf(FileSource& source, const std::string& model) {
  const char* local = local_name(source);
  if ((local != nullptr && std::string_view(local).find(".safetensors") != std::string::npos) ||
      source.find_local("model_index.json") || source.contains(usual_names[0]) ||
      source.contains(usual_names[1]) || source.contains("model_index.json")) {
    return {};
  }
  const std::vector<std::string> models = gguf_models_among(source.list());
  if (models.size() > 1 && local == nullptr) {
    reject("{} holds several GGUF models; add /FILE to its name to choose one of: {}", model,
           fmt::join(models, ", "));
  }
  return models.size() == 1 ? models[0] : "";
}

std::string foreign_packing(const Config& config) {
  std::string packing;
  try {
    packing = packing_in(config);
    if (packing.empty() && config.contains("text_config")) {
      packing = packing_in(config.object("text_config"));
    }
  } catch (const Error&) {
    return {};  // The keys mean something else in this config, so the weights will have to tell.
  }
  if (packing.empty()) return {};
  return fmt::format(
      "{} says that the weights are quantised as {}, which Warploom does not run; use the original "
      "model with --quantize, or a GGUF file of it",
      config.origin(), packing);
}

}  // namespace warploom::formats
