#include <filesystem>

#include "warploom/whisper_names.h"

namespace warploom {

std::string whisper_model_id(std::string_view name) {
  std::error_code error;
  if (std::filesystem::exists(std::filesystem::path(name) / "config.json", error)) {
    return std::string(name);
  }
  std::string_view size = name.substr(name.starts_with("whisper-") ? 8 : 0);
  if (size == "large-v1") return "openai/whisper-large";
  if (size == "large") size = "large-v3";
  if (size == "turbo") size = "large-v3-turbo";
  for (const char* known : {"tiny", "tiny.en", "base", "base.en", "small", "small.en", "medium",
                            "medium.en", "large-v2", "large-v3", "large-v3-turbo"}) {
    if (size == known) return "openai/whisper-" + std::string(size);
  }
  return std::string(name);
}

}  // namespace warploom
