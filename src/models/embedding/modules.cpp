#include "models/embedding/modules.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/fail.h"
#include "formats/limits.h"
#include "models/common/loading.h"
#include "models/registry/kind.h"
#include "warploom/ops/norms.h"

namespace warploom::embedding {
namespace {

constexpr const char* list_file = "modules.json";
constexpr const char* network_file = "sentence_bert_config.json";
constexpr const char* model_file = "config_sentence_transformers.json";

struct PoolingName {
  Pooling pooling;
  std::string_view name, older_key;
};

constexpr auto pooling_names = std::to_array<PoolingName>({
    {Pooling::first, "cls", "pooling_mode_cls_token"},
    {Pooling::max, "max", "pooling_mode_max_tokens"},
    {Pooling::mean, "mean", "pooling_mode_mean_tokens"},
    {Pooling::root_mean, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {Pooling::weighted_mean, "weightedmean", "pooling_mode_weightedmean_tokens"},
    {Pooling::last, "lasttoken", "pooling_mode_lasttoken"},
});

std::string_view class_of(std::string_view path) { return path.substr(path.rfind('.') + 1); }

Config optional_file(const Checkpoint& checkpoint, std::string_view name) {
  return checkpoint.optional_config(name).value_or(Config());
}

struct Module {
  std::string type, folder;
};

std::vector<Module> listed_modules(const Checkpoint& checkpoint) {
  const std::optional<std::filesystem::path> path = checkpoint.optional_file(list_file);
  if (!path) return {};
  // The file is a list, and a Config is an object.
  const Config file =
      Config::parse(fmt::format(R"({{"modules": {}}})", formats::read_model_text(*path, 1 << 20)),
                    fmt::format("the {} of {}", list_file, checkpoint.name()));
  std::vector<Module> modules;
  for (const Config& entry : file.objects("modules")) {
    modules.push_back({std::string(class_of(entry.string("type"))), entry.string("path")});
  }
  return modules;
}

std::vector<Pooling> read_poolings(const Config& config) {
  std::vector<Pooling> poolings;
  if (!config.contains("pooling_mode")) {
    for (const PoolingName& each : pooling_names) {
      if (config.boolean(each.older_key, false)) poolings.push_back(each.pooling);
    }
  }
  for (const std::string& name : config.strings("pooling_mode", {})) {
    const auto* known = std::ranges::find(pooling_names, name, &PoolingName::name);
    refuse_if(known == pooling_names.end(), config, name);
    poolings.push_back(known->pooling);
  }
  return poolings.empty() ? std::vector{Pooling::mean} : poolings;
}

Weights weights_of(const Checkpoint& checkpoint, const Module& module) {
  return checkpoint.gguf() ? checkpoint.weights() / module.folder
                           : checkpoint.part(module.folder).weights();
}

std::function<Tensor(const Tensor&)> read_dense(const Config& config, const Weights& weights) {
  refuse_if(config.boolean("use_residual", false), config, "use_residual");
  refuse_if(config.string("module_input_name", "sentence_embedding") != "sentence_embedding",
            config, "module_input_name");
  const Linear linear(weights / "linear", read_size(config, "in_features", 0),
                      read_size(config, "out_features", 0), config.boolean("bias", true));
  const Activation activation =
      torch_activation(config.string("activation_function", "Tanh"), config);
  return [=](const Tensor& x) { return activation(linear(x)); };
}

/// llama.cpp's number for a way of pooling, or 0.
std::int64_t pooling_number(const Checkpoint& checkpoint) {
  const Config metadata = checkpoint.gguf().value_or(Config());
  return metadata.integer(metadata.string("general.architecture", "") + ".pooling_type", 0);
}

Tensor pool(Pooling pooling, const PackedTexts& texts, const Tensor& x, const Tensor& skipped) {
  const Tensor first = minimum(skipped, texts.lengths - 1);
  if (pooling == Pooling::first) return texts.at(x, first);
  if (pooling == Pooling::last) return texts.at(x, texts.lengths - 1);
  const Tensor place = arange(PackedTexts::longest());
  const Tensor counts =
      unsqueeze(logical_and(place >= unsqueeze(first, 1), place < unsqueeze(texts.lengths, 1)), -1);
  if (pooling == Pooling::max) {
    return max(where(counts, texts.by_text(x), -std::numeric_limits<double>::infinity()), {1});
  }
  Tensor weights = cast(counts, DType::f32);
  if (pooling == Pooling::weighted_mean)
    weights = weights * unsqueeze(cast(place + 1, DType::f32), -1);
  const Tensor total = sum(weights, {1});
  return sum(texts.by_text(x) * weights, {1}) /
         (pooling == Pooling::root_mean ? sqrt(total) : total);
}

}  // namespace

Modules::Modules(const Checkpoint& checkpoint, Pooling usual) : poolings{usual} {
  if (const std::int64_t number = pooling_number(checkpoint); number != 0) {
    refuse_if(number < 1 || number > 3, *checkpoint.gguf(), fmt::format("pooling_type {}", number));
    poolings = {std::array{Pooling::mean, Pooling::first, Pooling::last}.at(number - 1)};
    for (const char* name : {"dense_2", "dense_3"}) {
      const Weights dense = checkpoint.weights() / name;
      if (dense.contains("weight")) after_pooling.emplace_back(Linear(dense));
    }
    normalises = true;  // The file does not say, and llama.cpp does so.
  }
  for (const Module& module : listed_modules(checkpoint)) {
    if (std::exchange(normalises, false))
      after_pooling.emplace_back([](const Tensor& x) { return normalise(x, {-1}); });
    const auto settings = [&] { return checkpoint.config(module.folder + "/config.json"); };
    if (module.type == "Pooling") {
      poolings = read_poolings(settings());
      pools_prompt = settings().boolean("include_prompt", true);
    } else if (module.type == "Dense") {
      after_pooling.push_back(read_dense(settings(), weights_of(checkpoint, module)));
    } else if (module.type == "Normalize") {
      normalises = true;
    } else if (module.type != "Transformer" || !module.folder.empty()) {
      fail(ErrorKind::unsupported,
           "{} has the module {} in '{}'; Warploom runs a Transformer at the top, then Pooling, "
           "Dense and Normalize",
           checkpoint.name(), module.type, module.folder);
    }
  }
  const Config model = optional_file(checkpoint, model_file),
               named = object_or_empty(model, "prompts");
  for (const std::string& name : named.keys()) prompts[name] = named.string(name, "");
  default_prompt = model.string("default_prompt_name", "");
  dimensions = model.integer("truncate_dim", 0);
  lowers_case = optional_file(checkpoint, network_file).boolean("do_lower_case", false);
}

Tensor Modules::operator()(const PackedTexts& texts, const Tensor& features,
                           const Tensor& skipped) const {
  std::vector<Tensor> parts;
  parts.reserve(poolings.size());
  for (const Pooling pooling : poolings) parts.push_back(pool(pooling, texts, features, skipped));
  Tensor x = concat(parts, -1);
  for (const auto& module : after_pooling) x = module(x);
  return x;
}

bool has_pooling(const Checkpoint& checkpoint) {
  return pooling_number(checkpoint) != 0 ||
         std::ranges::count(listed_modules(checkpoint), "Pooling", &Module::type) != 0;
}

Activation torch_activation(std::string_view name, const Config& holder) {
  constexpr auto known =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"Identity", "linear"},
                                                                    {"Tanh", "tanh"},
                                                                    {"Sigmoid", "sigmoid"},
                                                                    {"ReLU", "relu"},
                                                                    {"GELU", "gelu"},
                                                                    {"SiLU", "silu"}});
  const auto* found =
      std::ranges::find(known, class_of(name), [](const auto& pair) { return pair.first; });
  refuse_if(found == known.end(), holder, name);
  return activation_named(found->second);
}

std::int64_t read_max_tokens(const Checkpoint& checkpoint, std::int64_t positions,
                             std::int64_t wanted) {
  if (wanted < 0 || wanted > positions) {
    reject("the model has {} positions, so its context cannot be {}", positions, wanted);
  }
  if (wanted > 0) return wanted;
  // A tokenizer without a limit states 1e30.
  const double stated =
      optional_file(checkpoint, network_file)
          .number(
              "max_seq_length",
              optional_file(checkpoint, "tokenizer_config.json").number("model_max_length", 1e30));
  return static_cast<std::int64_t>(std::clamp(stated, 1.0, static_cast<double>(positions)));
}

void carry_modules(const Checkpoint& source, formats::GgufContents& contents) {
  for (const char* file : {list_file, network_file, model_file})
    registry::carry_file(source, file, contents);
  for (const Module& module : listed_modules(source)) {
    if (module.folder.empty()) continue;
    registry::carry_file(source, module.folder + "/config.json", contents);
    if (module.type == "Dense")
      registry::carry_weights(weights_of(source, module), module.folder + ".", contents);
  }
}

}  // namespace warploom::embedding
