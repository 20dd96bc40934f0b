#pragma once

// The config.json of a part that comes without one, worked out from the shapes of its weights.

#include <nlohmann/json_fwd.hpp>

#include "warploom/weights.h"

namespace warploom::flux2 {

/// From weights under diffusers' names.
nlohmann::json infer_denoiser(const Weights& w);
nlohmann::json infer_vae(const Weights& w);

/// From the scope that holds "layers". What shapes do not tell is the same in Qwen3-4B and
/// Qwen3-8B.
nlohmann::json infer_qwen3(const Weights& w);

}  // namespace warploom::flux2
