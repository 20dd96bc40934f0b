#pragma once

// The small random SmolVLM; see tools/make_vision_fixtures.py.

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "support/support.h"

namespace warploom::test {

inline std::filesystem::path vision_fixture() {
  return source_path("tests/fixtures/vision/smolvlm");
}

inline std::filesystem::path vision_image(const std::string& name) {
  return vision_fixture() / "expected" / name;
}

/// Each has the "parts" of a message, and transformers' "prompt_tokens", "tokens" and "logprobs".
inline nlohmann::json vision_cases() {
  return nlohmann::json::parse(read_text_file(vision_fixture() / "expected/cases.json"));
}

}  // namespace warploom::test
