#pragma once

// The small embedding models and rerankers; see tools/make_embedding_fixtures.py.

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/files.h"
#include "support/support.h"

namespace warploom::test {

inline std::string embedding_fixture(const std::string& name) {
  return source_path("tests/fixtures/embedding") / name;
}

/// Texts, and what sentence-transformers made of them.
inline nlohmann::json embedding_expected(const std::string& name) {
  return nlohmann::json::parse(read_text_file(embedding_fixture(name) + "/expected.json"));
}

inline Array matrix_of(const nlohmann::json& rows) {
  std::vector<float> values;
  for (const nlohmann::json& row : rows) values.insert(values.end(), row.begin(), row.end());
  return {{std::ssize(rows), std::ssize(rows[0])}, values};
}

}  // namespace warploom::test
