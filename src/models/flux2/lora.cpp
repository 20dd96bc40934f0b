#include "models/flux2/lora.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "base/fail.h"
#include "formats/safetensors.h"
#include "formats/weight_files.h"
#include "formats/weight_rows.h"
#include "models/flux2/names.h"

namespace warploom::flux2 {
namespace {

using formats::StoredWeight;
using formats::WeightStore;

/// What a file holds for one layer.
struct Adapter {
  std::optional<StoredWeight> down, up, alpha;
};

using Role = std::optional<StoredWeight> Adapter::*;

constexpr auto suffixes = std::to_array<std::pair<std::string_view, Role>>({
    {".lora_A.weight", &Adapter::down},
    {".lora_B.weight", &Adapter::up},
    {".lora_A.default.weight", &Adapter::down},
    {".lora_B.default.weight", &Adapter::up},
    {".lora_down.weight", &Adapter::down},
    {".lora_up.weight", &Adapter::up},
    {".lora.down.weight", &Adapter::down},
    {".lora.up.weight", &Adapter::up},
    {".alpha", &Adapter::alpha},
});

/// kohya writes underscores for dots, so names are compared in that form.
std::string flattened(std::string name) {
  std::ranges::replace(name, '.', '_');
  for (const std::string_view prefix : {"base_model_model_", "model_", "diffusion_model_",
                                        "lora_unet_", "lora_transformer_", "lycoris_"}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  constexpr std::string_view part = "transformer_";
  const bool names_part = name.starts_with(part) && !name.starts_with("transformer_blocks_");
  return names_part ? name.substr(part.size()) : name;
}

/// By the file's name for the layer.
std::map<std::string, Adapter> read_adapters(const WeightStore& file, const Reporter& reporter) {
  std::map<std::string, Adapter> adapters;
  int for_text = 0;
  for (const auto& entry : file.weights) {
    const std::string& name = entry.first;
    if (name.starts_with("text_encoder") || name.starts_with("lora_te")) {
      ++for_text;
      continue;
    }
    const auto* suffix =
        std::ranges::find_if(suffixes, [&](const auto& s) { return name.ends_with(s.first); });
    if (suffix == suffixes.end()) {
      fail(
          ErrorKind::unsupported,
          "{} is not a plain LoRA: it has the tensor \"{}\"; DoRA, LoKr and LoHa are not supported",
          file.origin, name);
    }
    adapters[name.substr(0, name.size() - suffix->first.size())].*suffix->second = file.at(name);
  }
  if (for_text != 0) {
    reporter.warn(fmt::format("{} has {} tensors for the text encoder, which are not applied",
                              file.origin, for_text));
  }
  return adapters;
}

/// The model's matrices, under both their namings.
std::map<std::string, LayerName> find_targets(const Weights& w, const DenoiserConfig& c) {
  std::map<std::string, LayerName> targets;
  for (const LayerName& layer : denoiser_layers(c.dual_blocks, c.single_blocks)) {
    const std::string weight = layer.parts[0] + ".weight";
    if (!w.contains(weight) || w.type(weight).shape.size() != 2) continue;
    targets[flattened(layer.bfl)] = layer;
    for (const std::string& part : layer.parts) targets[flattened(part)] = {.parts = {part}};
  }
  return targets;
}

/// diffusers keeps PEFT's settings in the header.
Config read_settings(const std::filesystem::path& file) {
  if (formats::is_torch_file(file.string())) return {};
  return Config::parse(formats::safetensors_metadata(file).string("lora_adapter_metadata", "{}"),
                       "the LoRA settings in " + file.string());
}

double scale_of(const Adapter& adapter, const std::string& layer, const Config& settings) {
  const auto rank = static_cast<double>(adapter.down->type().shape[0]);
  if (adapter.alpha) return adapter.alpha->array.to(DType::f32).values<float>()[0] / rank;
  double alpha = settings.number("transformer.lora_alpha", rank);
  if (constexpr std::string_view key = "transformer.alpha_pattern"; settings.contains(key)) {
    const Config pattern = settings.object(key);
    for (const std::string& ending : pattern.keys()) {
      if (("." + layer).ends_with("." + ending)) alpha = pattern.number(ending);
    }
  }
  return alpha / (settings.boolean("transformer.use_rslora", false) ? std::sqrt(rank) : rank);
}

void check_fit(const Adapter& adapter, const std::string& name, Shape matrix,
               const std::string& origin) {
  if (!adapter.down || !adapter.up || (adapter.alpha && adapter.alpha->array.size() != 1)) {
    fail(ErrorKind::bad_data, "{} is damaged: \"{}\" needs two matrices, and at most one alpha",
         origin, name);
  }
  const TensorType &down = adapter.down->type(), &up = adapter.up->type();
  const std::int64_t rank = down.shape.empty() ? 0 : down.shape[0];
  if (rank < 1 || down.shape != Shape{rank, matrix[1]} || up.shape != Shape{matrix[0], rank} ||
      !is_float(down.dtype) || !is_float(up.dtype)) {
    fail(ErrorKind::bad_data,
         "{} was made for another model: \"{}\" is {} by {}, and the layer is floats {}", origin,
         name, to_string(up), to_string(down), to_string(matrix));
  }
}

void add_update(WeightStore& store, const std::string& layer, const StoredWeight& down,
                StoredWeight up, double scale) {
  int index = 0;
  const auto name = [&](std::string_view half) {
    return fmt::format("{}.lora.{}.{}", layer, index, half);
  };
  while (store.weights.contains(name("up"))) ++index;
  up.scale = Array({}, std::vector{static_cast<float>(scale)});
  store.weights[name("down")] = down;
  store.weights[name("up")] = std::move(up);
}

}  // namespace

AdaptedLinear::AdaptedLinear(const Weights& w, std::int64_t in, std::int64_t out)
    : base(w, in, out, false) {
  for (std::int64_t i = 0; (w / "lora" / i).contains("up"); ++i) {
    updates.push_back({(w / "lora" / i).tensor("down"), (w / "lora" / i).tensor("up")});
  }
}

Tensor AdaptedLinear::operator()(const Tensor& x) const {
  Tensor y = base(x);
  // As linears, the updates would crowd the groups that the compiler joins, such as q, k and v.
  for (const auto& [down, up] : updates) y = y + linear(matmul(x, swap_axes(down, 0, 1)), up);
  return y;
}

Weights with_lora(const Weights& denoiser, const DenoiserConfig& config,
                  const std::filesystem::path& file, double strength, const Reporter& reporter) {
  const std::string origin = file.string();
  const auto adapters = read_adapters(formats::map_weights_file(file), reporter);
  if (adapters.empty()) fail(ErrorKind::bad_data, "{} matches no layer of the denoiser", origin);
  const auto targets = find_targets(denoiser, config);
  const Config settings = read_settings(file);

  const auto store = std::make_shared<WeightStore>(denoiser.store());
  for (const auto& [name, adapter] : adapters) {
    const auto target = targets.find(flattened(name));
    if (target == targets.end()) {
      fail(ErrorKind::bad_data,
           "{} was made for another model: \"{}\" matches no layer of the denoiser", origin, name);
    }
    const LayerName& layer = target->second;
    const Shape part = denoiser.type(layer.parts[0] + ".weight").shape;
    check_fit(adapter, name, {part[0] * std::ssize(layer.parts), part[1]}, origin);
    const double scale = strength * scale_of(adapter, name, settings);
    if (!std::isfinite(scale)) reject("the weight of \"{}\" in {} is not finite", name, origin);
    const std::vector<StoredWeight> ups = layer.split(*adapter.up);
    for (std::size_t i = 0; i < ups.size(); ++i) {
      add_update(*store, (denoiser / layer.parts[i]).scope(), *adapter.down, ups[i], scale);
    }
  }
  return Weights(store) / denoiser.scope();
}

}  // namespace warploom::flux2
