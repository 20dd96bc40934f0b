#pragma once

// The small random models that take images; see tools/make_vision_fixtures.py.

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "support/support.h"

namespace warploom::test {

inline std::filesystem::path vision_fixture(const std::string& name = "smolvlm") {
  return source_path("tests/fixtures/vision") / name;
}

/// As llama.cpp's converter wrote it. The image encoder of NAME is "mmproj-NAME".
inline std::filesystem::path vision_gguf(const std::string& name) {
  return source_path("tests/fixtures/gguf/converted/vision") / (name + "-BF16.gguf");
}

inline std::filesystem::path vision_image(const std::string& name) {
  return vision_fixture("images") / name;
}

/// Each has the "parts" of a message, and transformers' "prompt_tokens" and "tokens". "logprobs"
/// has the highest five at each token.
inline nlohmann::json vision_cases(const std::string& name = "smolvlm",
                                   const std::string& file = "cases.json") {
  return nlohmann::json::parse(read_text_file(vision_fixture(name) / "expected" / file));
}

}  // namespace warploom::test
