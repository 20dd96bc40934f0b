#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "warploom/sam3.h"

namespace warploom::cli {

/// Boxes and points are their coordinates, one after another.
struct SegmentArguments {
  std::vector<std::string> images;

  std::vector<std::string> phrases;
  std::vector<double> examples, negative_examples;
  DetectOptions detecting;

  std::vector<double> boxes, points, negative_points;
  std::string mask;
  SelectOptions selecting;

  std::string format = "text";
  std::string output_dir;
};
int segment(const CommonArguments& common, const SegmentArguments& arguments, Console& console);

}  // namespace warploom::cli
