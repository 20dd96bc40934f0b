#include "models/flux2/source.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/files.h"
#include "formats/file_source.h"
#include "formats/json.h"
#include "models/common/loading.h"
#include "models/decoder/gguf.h"
#include "models/flux2/config.h"
#include "models/flux2/inferred_config.h"
#include "models/flux2/names.h"

namespace warploom::flux2 {
namespace {

using nlohmann::json;

constexpr std::string_view index_file = "model_index.json";

std::string class_in(const Checkpoint& checkpoint, std::string_view file) {
  return checkpoint.optional_config(file).value_or(Config()).string("_class_name", "");
}

bool is_pipeline(const Checkpoint& checkpoint) {
  return !is_one_file(checkpoint) && checkpoint.optional_file(index_file);
}

struct PartKind {
  std::string_view folder, class_name, title;
  std::optional<Weights> (*find)(const Weights&);
  json (*infer)(const Weights&);
};

constexpr PartKind denoiser_kind{denoiser_part, denoiser_class, "denoiser", find_denoiser,
                                 infer_denoiser};
constexpr PartKind vae_kind{vae_part, vae_class, "VAE", find_vae, infer_vae};

/// Whether the checkpoint is that part itself.
bool is_part(const Checkpoint& checkpoint, const PartKind& kind) {
  // A language model is told by its metadata, which spares the download.
  if (checkpoint.gguf().value_or(Config()).contains("tokenizer.ggml.tokens")) return false;
  if (is_one_file(checkpoint)) return kind.find(checkpoint.weights()).has_value();
  return class_in(checkpoint, "config.json") == kind.class_name;
}

Part open_part(const Checkpoint& checkpoint, const PartKind& kind, bool with_weights = true) {
  const Checkpoint files = narrowed(checkpoint, kind.folder);
  const bool has_config = class_in(files, "config.json") == kind.class_name;
  std::optional<Weights> weights = Weights();
  if (with_weights || !has_config) {
    weights = is_part(files, kind) ? kind.find(files.weights()) : std::nullopt;
  }
  if (!weights) fail(ErrorKind::bad_data, "{} is not a {} of FLUX.2", files.name(), kind.title);
  if (has_config) return {read_text_file(files.file("config.json")), files.config(), *weights};
  const std::string text = kind.infer(*weights).dump();
  return {text, Config::parse(text, "the shapes in " + files.name()), *weights};
}

}  // namespace

bool is_one_file(const Checkpoint& checkpoint) {
  const std::string_view name = checkpoint.name();
  const std::string_view file = name.substr(0, name.rfind('@'));  // A hub id may have a revision.
  return formats::is_weights_file(name) || formats::is_weights_file(file) || checkpoint.gguf();
}

bool is_flux2(const Checkpoint& checkpoint) {
  if (is_part(checkpoint, denoiser_kind) || is_part(checkpoint, vae_kind)) return true;
  // A model of transformers needs no further look, which on the hub would be a request.
  if (is_one_file(checkpoint) ||
      checkpoint.optional_config("config.json").value_or(Config()).contains("model_type")) {
    return false;
  }
  return class_in(checkpoint, index_file).starts_with("Flux2");
}

std::optional<Checkpoint> pipeline_folder(const Checkpoint& checkpoint, std::string_view name) {
  if (!class_in(checkpoint, index_file).starts_with("Flux2")) return std::nullopt;
  const Checkpoint folder = checkpoint.part(name);
  const bool has_own_config = name == "tokenizer" || name == "scheduler";
  const std::string config = has_own_config ? fmt::format("{}_config.json", name) : "config.json";
  return folder.optional_file(config) ? std::optional(folder) : std::nullopt;
}

Checkpoint narrowed(const Checkpoint& checkpoint, std::string_view name) {
  return is_pipeline(checkpoint) ? checkpoint.part(name) : checkpoint;
}

Part open_denoiser(const Checkpoint& checkpoint) { return open_part(checkpoint, denoiser_kind); }

Part open_vae(const Checkpoint& checkpoint) { return open_part(checkpoint, vae_kind); }

Config denoiser_config(const Checkpoint& checkpoint) {
  return open_part(checkpoint, denoiser_kind, false).config;
}

Config text_encoder_config(const Checkpoint& encoder) {
  if (is_one_file(encoder) && !encoder.gguf() && !encoder.optional_file("config.json")) {
    // Gemma 3 norms its queries too.
    const auto body = scope_holding(encoder.weights(), "layers.0.self_attn.q_norm.weight");
    if (body && !body->contains("layers.0.pre_feedforward_layernorm.weight")) {
      return formats::to_config(infer_qwen3(*body), "the shapes in " + encoder.name());
    }
  }
  return decoder::read_decoder_config(encoder);
}

Part open_whole(const Checkpoint& checkpoint, bool with_weights) {
  const auto parse = [&](const std::string& text) {
    return formats::JsonReader(checkpoint.name()).parse(text);
  };
  json config = json::object();
  if (class_in(checkpoint, index_file).starts_with("Flux2")) {
    config = parse(read_text_file(checkpoint.file(index_file)));
  }
  for (const std::string_view name : {denoiser_part, vae_part, text_part})
    config.erase(std::string(name));
  config.update({{"model_type", "flux2"}, {"dtype", "bfloat16"}});

  const auto store = std::make_shared<formats::WeightStore>();
  store->origin = checkpoint.name();
  const auto add = [&](std::string_view name, const Part& part) {
    config[std::string(name)] = parse(part.json);
    for (const std::string& weight : part.weights.names()) {
      store->weights[fmt::format("{}.{}", name, weight)] =
          part.weights.store().weights.at((part.weights / weight).scope());
    }
  };
  for (const PartKind& kind : {denoiser_kind, vae_kind}) {
    const auto files = is_part(checkpoint, kind) ? std::optional(checkpoint)
                                                 : pipeline_folder(checkpoint, kind.folder);
    if (files) add(kind.folder, open_part(*files, kind, with_weights));
  }
  if (const std::optional<Checkpoint> files = pipeline_folder(checkpoint, text_part)) {
    add(text_part, {read_text_file(files->file("config.json")), files->config(),
                    with_weights ? files->weights() : Weights()});
  }
  return {config.dump(), formats::to_config(config, checkpoint.name()), Weights(store)};
}

}  // namespace warploom::flux2
