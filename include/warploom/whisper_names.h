#pragma once

#include <string>
#include <string_view>

namespace warploom {

/// The hub id for a name that OpenAI's own program takes, such as "base", "small.en" or "turbo".
/// Any other name, and that of a checkpoint in the current folder, is returned as it is.
std::string whisper_model_id(std::string_view name);

}  // namespace warploom
