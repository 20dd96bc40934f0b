#pragma once

// The clip and the checkpoints that tools/make_video_fixtures.py writes.

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/files.h"
#include "support/sam3.h"

namespace warploom::test {

inline std::filesystem::path video_fixture(const std::string& name) {
  return source_path("tests/fixtures/video") / name;
}

inline nlohmann::json tracked_by_transformers(const std::string& name) {
  return nlohmann::json::parse(read_text_file(video_fixture("results.json"))).at(name);
}

/// `lines` are frames as format_segmentation writes them.
inline void expect_tracked_as(const std::string& lines, const std::string& name) {
  using nlohmann::json;
  const json expected = tracked_by_transformers(name);
  std::istringstream stream(lines);
  std::size_t index = 0;
  for (std::string line; std::getline(stream, line); ++index) {
    SCOPED_TRACE(name + ", frame " + std::to_string(index));
    const json frame = json::parse(line);
    ASSERT_LT(index, expected.size());
    EXPECT_EQ(frame["frame"], index);
    const json &ours = frame["objects"], &theirs = expected[index]["objects"];
    ASSERT_EQ(ours.size(), theirs.size());
    for (std::size_t i = 0; i < ours.size(); ++i) {
      EXPECT_EQ(ours[i]["id"], theirs[i]["id"]);
      EXPECT_EQ(ours[i]["label"], theirs[i]["label"]);
      EXPECT_NEAR(ours[i]["score"].get<double>(), theirs[i]["score"].get<double>(), 1e-4);
      // Some masks have so few pixels that one whose logit rounds the other way is more than 1%.
      const double area = ours[i]["area"].get<double>();
      EXPECT_GE(coco_iou(ours[i]["mask"]["counts"].get<std::string>(),
                         theirs[i]["counts"].get<std::string>()),
                std::min(0.99, area / (area + 1.5)));
    }
  }
  EXPECT_EQ(index, expected.size());
}

}  // namespace warploom::test
