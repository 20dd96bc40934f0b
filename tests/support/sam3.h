#pragma once

// The checkpoints that tools/make_sam3_fixtures.py writes.

#include <string>
#include <string_view>
#include <vector>

#include "support/support.h"

namespace warploom::test {

/// "published", "plain", or a file beside them.
inline std::filesystem::path sam3_fixture(const std::string& name = "published") {
  return source_path("tests/fixtures/sam3") / name;
}

/// A result as the fixtures store it: flat, and of masks only every fifth element.
inline Array sam3_thinned(const std::string& name, const Array& result) {
  std::vector<float> values;
  for (std::int64_t i = 0; i < result.size(); i += name == "pred_masks" ? 5 : 1) {
    values.push_back(result.values<float>()[i]);
  }
  return {{std::ssize(values)}, values};
}

/// The pixels of COCO's compressed RLE, column by column.
inline std::vector<bool> decode_coco(std::string_view counts) {
  std::vector<std::int64_t> runs;
  std::vector<bool> pixels;
  std::int64_t number = 0, unit = 1;
  for (const char character : counts) {
    const int bits = character - '0';
    number += (bits % 32) * unit;
    unit *= 32;
    if (bits >= 32) continue;
    if (bits >= 16) number -= unit;
    if (runs.size() > 2) number += runs[runs.size() - 2];
    pixels.insert(pixels.end(), number, runs.size() % 2 == 1);
    runs.push_back(number);
    number = 0;
    unit = 1;
  }
  return pixels;
}

/// 0 for masks of different sizes, and 1 for two empty ones.
inline double coco_iou(std::string_view first, std::string_view second) {
  const std::vector<bool> a = decode_coco(first), b = decode_coco(second);
  if (a.size() != b.size()) return 0;
  double both = 0, either = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    both += a[i] && b[i] ? 1 : 0;
    either += a[i] || b[i] ? 1 : 0;
  }
  return either == 0 ? 1 : both / either;
}

}  // namespace warploom::test
