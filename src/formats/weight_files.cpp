#include "formats/weight_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "formats/gguf_file_names.h"
#include "formats/safetensors.h"
#include "formats/torch/reader.h"
#include "warploom/config.h"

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

}  // namespace

WeightStore map_weights_file(const std::filesystem::path& path) {
  return is_torch_file(path.string()) ? map_torch(path) : map_safetensors(path);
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
    reject(
        "{} holds several GGUF models; add /FILE, or a type such as :Q4_K_M, to its name to choose "
        "one of: {}",
        model, fmt::join(models, ", "));
  }
  return models.size() == 1 ? models[0] : "";
}

}  // namespace warploom::formats
