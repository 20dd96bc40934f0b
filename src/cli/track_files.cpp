#include "cli/track_files.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/parallel.h"
#include "base/parse.h"
#include "cli/outputs.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::size_t max_writers = 4;

bool is_numbers(const json& value, std::size_t count) {
  return value.is_array() && value.size() == count &&
         std::all_of(value.begin(), value.end(), [](const json& each) { return each.is_number(); });
}

bool is_count(const json& value) { return value.is_number_unsigned() && value <= (1 << 30); }

/// Returns whether the value is one that the key takes.
bool read_field(const std::string& key, const json& value, const fs::path& folder,
                VideoPrompt& into) {
  if (key == "id" && is_count(value)) {
    into.id = value.get<int>();
  } else if (key == "frame" && is_count(value)) {
    into.frame = value.get<int>();
  } else if (key == "box" && is_numbers(value, 4)) {
    const auto corners = value.get<std::vector<double>>();
    into.prompt.box = Box{corners[0], corners[1], corners[2], corners[3]};
  } else if (key == "mask" && value.is_string()) {
    into.prompt.mask = read_image(folder / value.get<std::string>(), {.keep_alpha = true});
  } else if ((key == "points" || key == "negative_points") && value.is_array()) {
    for (const json& point : value) {
      if (!is_numbers(point, 2)) return false;
      into.prompt.points.push_back(
          {point[0].get<double>(), point[1].get<double>(), key == "points"});
    }
  } else {
    return false;
  }
  return true;
}

bool is_ours(const fs::path& lines) {
  if (std::error_code error; !fs::is_regular_file(lines, error)) return false;
  std::string start(64, '\0');
  start.resize(File(lines, O_RDONLY).read(start.data(), start.size()));
  return start.starts_with(R"({"frame":0,"time":)") && start.find(R"(,"objects":[)") != start.npos;
}

bool names_mask(const fs::path& path) {
  const std::string stem = path.stem().string();
  std::string_view id = stem;
  const std::string_view frame = take_until(id, '-');
  return path.extension() == ".png" && frame.size() >= 6 && id.size() >= 3 && parse_count(frame) &&
         parse_count(id);
}

std::vector<fs::path> masks_in(const fs::path& folder) {
  std::vector<fs::path> masks;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (names_mask(entry.path())) masks.push_back(entry.path());
  }
  return masks;
}

}  // namespace

std::vector<VideoPrompt> read_video_prompts(const fs::path& path) {
  const json list = json::parse(read_text_file(path), nullptr, false);
  const auto is_entry = [](const json& entry) { return entry.is_object() && entry.contains("id"); };
  constexpr std::string_view form =
      R"([{"id": 0, "frame": 0, "points": [[X, Y]], "negative_points": [[X, Y]], )"
      R"("box": [X0, Y0, X1, Y1], "mask": "FILE"}], where only "id" is required)";
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_entry))
    fail(ErrorKind::bad_data, "{} must hold JSON such as {}", path.string(), form);
  std::vector<VideoPrompt> prompts(list.size());
  for (std::size_t i = 0; i < list.size(); ++i) {
    for (const auto& field : list[i].items()) {
      if (read_field(field.key(), field.value(), path.parent_path(), prompts[i])) continue;
      fail(ErrorKind::bad_data, "{}: '{:.40}' of prompt {} does not fit the form {}", path.string(),
           field.key(), i + 1, form);
    }
  }
  return prompts;
}

TrackPaths::TrackPaths(const fs::path& folder, const fs::path& video) {
  std::error_code error;
  const fs::path name =
      fs::is_directory(video, error) ? fs::canonical(video, error).filename() : video.stem();
  stem_ = (folder / name).string();
}

void TrackPaths::protect_others() const {
  if (is_ours(lines())) return;
  for (const std::string& file : {lines(), overlay()}) protect(file, "another --output-dir");
  for (const fs::path& mask : masks_in(masks())) protect(mask, "another --output-dir");
}

void TrackFiles::start() {
  std::vector<fs::path> earlier = masks_in(paths_.masks());
  earlier.emplace_back(paths_.overlay());
  for (const fs::path& path : earlier) {
    std::error_code error;
    fs::remove(path, error);
    if (error) fail_on_file("remove", path, error.value());
  }
  create_folder(paths_.masks());
  lines_.emplace(paths_.lines(), O_WRONLY | O_CREAT | O_TRUNC);
  try {
    overlay_.emplace(paths_.overlay());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    console_.warn(fmt::format("there will be no overlay: {}", error.what()));
  }
}

void TrackFiles::write(const TrackedFrame& frame, const std::string& json) {
  if (!lines_) start();
  lines_->write(json);
  for_each_in_parallel(frame.objects.size() + 1, max_writers, [&](std::size_t job) {
    if (job > 0) {
      const TrackedObject& object = frame.objects[job - 1];
      write_image(fmt::format("{}/{:06}-{:03}.png", paths_.masks(), frame.index, object.id),
                  object.mask.to_image());
    } else if (overlay_) {
      overlay_->write({frame.time, draw_overlay(frame)});
    }
  });
}

void TrackFiles::finish() {
  if (overlay_) overlay_->finish();
  console_.note(fmt::format("wrote {}, {}/{}", paths_.lines(), paths_.masks(),
                            overlay_ ? " and " + paths_.overlay() : ""));
}

}  // namespace warploom::cli
