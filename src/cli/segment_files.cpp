#include "cli/segment_files.h"

#include <nlohmann/json.hpp>
#include <optional>

#include "base/fail.h"
#include "base/files.h"
#include "cli/outputs.h"
#include "media/file_names.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;

/// How many objects it lists, if it is a file that this command wrote.
std::optional<std::size_t> objects_in(const fs::path& path) {
  if (std::error_code error; !fs::is_regular_file(path, error)) return std::nullopt;
  const auto report = nlohmann::json::parse(read_text_file(path), nullptr, false);
  if (report.size() != 4) return std::nullopt;
  for (const char* key : {"image", "width", "height", "objects"}) {
    if (!report.contains(key)) return std::nullopt;
  }
  for (const nlohmann::json& object : report["objects"]) {
    if (!object.contains("mask") || !object.contains("score")) return std::nullopt;
  }
  return report["objects"].size();
}

}  // namespace

bool SegmentFiles::is_result(const fs::path& path) {
  return media::names_segment_result(path) &&
         objects_in(SegmentFiles(path.parent_path(), path.stem()).json());
}

void SegmentFiles::protect_others() const {
  if (!objects_in(json())) protect(json(), "another --output-dir");
}

std::string SegmentFiles::piece(std::string_view kind, std::size_t index) const {
  return fmt::format("{}.{}-{:03}.png", stem_, kind, index);
}

void SegmentFiles::write(const Image& image, std::span<const SegmentedObject> objects,
                         const std::string& report) const {
  // A run that was stopped has left pairs that no JSON lists.
  std::size_t earlier = std::max(objects_in(json()).value_or(0), objects.size());
  while (path_exists(piece("mask", earlier)) && path_exists(piece("cutout", earlier))) ++earlier;

  for (std::size_t i = 0; i < objects.size(); ++i) {
    write_image(piece("cutout", i), cut_out(image, objects[i].mask));
    write_image(piece("mask", i), objects[i].mask.to_image());
  }
  while (earlier-- > objects.size()) {
    for (const char* kind : {"mask", "cutout"}) {
      std::error_code error;
      fs::remove(piece(kind, earlier), error);
      if (error) fail_on_file("remove", piece(kind, earlier), error.value());
    }
  }
  write_image(stem_ + ".overlay.png", draw_overlay(image, objects));
  write_file(json(), report);
}

}  // namespace warploom::cli
