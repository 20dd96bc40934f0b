#pragma once

// What `warploom segment --output-dir` writes for an image.

#include <filesystem>
#include <span>
#include <string>

#include "warploom/segmentation.h"

namespace warploom::cli {

class SegmentFiles {
 public:
  SegmentFiles(const std::filesystem::path& folder, const std::filesystem::path& image)
      : stem_((folder / image.stem()).string()) {}

  /// Whether it is an overlay, a mask or a cut-out of an earlier run.
  static bool is_result(const std::filesystem::path& path);

  const std::string& stem() const { return stem_; }
  std::string json() const { return stem_ + ".json"; }

  /// Throws if another program's file, such as a photo's annotations, has the name of the JSON.
  void protect_others() const;

  /// Replaces all the results of an earlier run.
  void write(const Image& image, std::span<const SegmentedObject> objects,
             const std::string& report) const;

 private:
  std::string piece(std::string_view kind, std::size_t index) const;

  std::string stem_;
};

}  // namespace warploom::cli
