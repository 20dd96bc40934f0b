#pragma once

// The small random FLUX.2 models; see tools/make_flux2_fixtures.py.

#include <algorithm>
#include <cstdlib>
#include <string>

#include "support/support.h"
#include "warploom/image.h"
#include "warploom/npy.h"

namespace warploom::test {

constexpr const char* flux2_prompt = "a red fox in snow, 红狐";

inline std::string flux2_fixture(const std::string& name) {
  return source_path("tests/fixtures/flux2") / name;
}

/// An input, or what diffusers computed from it.
inline Array flux2_expected(const std::string& name) {
  return read_npy(flux2_fixture("expected/" + name + ".npy"));
}

inline Image flux2_image(const std::string& name) {
  return read_image(flux2_fixture("expected/" + name + ".png"));
}

/// The largest difference of a channel, in levels; 256 if the sizes differ.
inline int largest_difference(const Image& a, const Image& b) {
  if (a.array().shape() != b.array().shape()) return 256;
  int largest = 0;
  for (std::size_t i = 0; i < a.pixels().size(); ++i) {
    largest = std::max(largest, std::abs(a.pixels()[i] - b.pixels()[i]));
  }
  return largest;
}

}  // namespace warploom::test
