#pragma once

// Finding the parts of a model in a checkpoint of any layout.

#include <optional>
#include <string>
#include <string_view>

#include "warploom/checkpoint.h"

namespace warploom::flux2 {

/// The parts, under the names of their folders in a diffusers pipeline.
constexpr std::string_view denoiser_part = "transformer";
constexpr std::string_view vae_part = "vae";
constexpr std::string_view text_part = "text_encoder";

struct Part {
  /// The text of diffusers' config.json. If the files have none, it is worked out from the shapes.
  std::string json;
  Config config;
  Weights weights;  ///< Under diffusers' names.
};

/// Whether the checkpoint is a GGUF model, or was named by the file of its weights.
bool is_one_file(const Checkpoint& checkpoint);

/// Whether the checkpoint is a pipeline, a denoiser or a VAE of FLUX.2. It fetches the weights of a
/// single file, and of nothing else.
bool is_flux2(const Checkpoint& checkpoint);

/// The folder of a pipeline that the checkpoint is, or that its one file lies in.
std::optional<Checkpoint> pipeline_folder(const Checkpoint& checkpoint, std::string_view name);

/// The folder `name` if the checkpoint is a pipeline, and otherwise the checkpoint itself.
Checkpoint narrowed(const Checkpoint& checkpoint, std::string_view name);

/// From the part itself or from a pipeline. They throw if the checkpoint is neither.
Part open_denoiser(const Checkpoint& checkpoint);
Part open_vae(const Checkpoint& checkpoint);

/// Fetches the weights only if there is no config.json.
Config denoiser_config(const Checkpoint& checkpoint);

/// The config of a text encoder. Qwen3 in one file, as ComfyUI has it, needs no config.json.
Config text_encoder_config(const Checkpoint& encoder);

/// Whatever parts a checkpoint has, as one model for `run`, `inspect` and `bench`. The config has
/// the model_type "flux2", the keys of model_index.json, and an object for each part, whose name is
/// also the scope of its weights.
Part open_whole(const Checkpoint& checkpoint, bool with_weights);

}  // namespace warploom::flux2
