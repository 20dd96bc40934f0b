#pragma once

// The small random language models; see tools/make_decoder_fixtures.py.

#include <string>

#include "support/support.h"
#include "warploom/npy.h"

namespace warploom::test {

inline std::filesystem::path decoder_fixture(const std::string& name) {
  return source_path("tests/fixtures/decoder") / name;
}

/// An input of that fixture, or what transformers computed from it.
inline Array decoder_expected(const std::string& fixture, const std::string& array) {
  return read_npy(decoder_fixture(fixture) / "expected" / (array + ".npy"));
}

}  // namespace warploom::test
