#include "cli/segment.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>

#include "base/fail.h"
#include "base/files.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;
using Objects = std::vector<SegmentedObject>;

std::vector<Box> boxes_of(const std::vector<double>& numbers) {
  std::vector<Box> boxes;
  for (std::size_t i = 0; i + 3 < numbers.size(); i += 4) {
    boxes.push_back({numbers[i], numbers[i + 1], numbers[i + 2], numbers[i + 3]});
  }
  return boxes;
}

/// Empty if the prompts make sense together.
std::string usage_problem(const SegmentArguments& a) {
  if (a.examples.size() % 4 + a.negative_examples.size() % 4 + a.boxes.size() % 4 != 0)
    return "a box is X0,Y0,X1,Y1";
  if (a.points.size() % 2 + a.negative_points.size() % 2 != 0) return "a point is X,Y";
  const bool detects = !a.phrases.empty() || !a.examples.empty() || !a.negative_examples.empty();
  const bool refines = !a.points.empty() || !a.negative_points.empty() || !a.mask.empty();
  const bool selects = refines || !a.boxes.empty();
  if (!detects && !selects)
    return "say what to segment, with --text, --example, --box, --point or --mask";
  if (detects && (selects || a.selecting.multimask)) {
    return "--box, --point, --mask and --multimask select one object, and cannot join --text or "
           "--example, which find all of a kind; to guide a phrase with a box, use --example";
  }
  if (selects &&
      (a.detecting.threshold != DetectOptions().threshold || a.detecting.max_objects != 0)) {
    return "--threshold and --max-objects apply only to --text and --example";
  }
  if (refines && a.boxes.size() > 4)
    return "--point and --mask describe one object, so give at most one --box";
  return "";
}

/// The flags as the library takes them. One of the lists is empty.
struct Prompts {
  explicit Prompts(const SegmentArguments& a) {
    std::vector<ExampleBox> examples;
    for (const Box& box : boxes_of(a.examples)) examples.push_back({box, true});
    for (const Box& box : boxes_of(a.negative_examples)) examples.push_back({box, false});
    for (const std::string& phrase : a.phrases) concepts.push_back({phrase, examples});
    if (concepts.empty() && !examples.empty()) concepts.push_back({"", examples});
    if (!concepts.empty()) return;

    ObjectPrompt object;
    for (const std::vector<double>* list : {&a.points, &a.negative_points}) {
      for (std::size_t i = 0; i < list->size(); i += 2) {
        object.points.push_back({(*list)[i], (*list)[i + 1], list == &a.points});
      }
    }
    if (!a.mask.empty()) object.mask = read_image(a.mask, {.keep_alpha = true});
    if (a.boxes.empty()) objects.push_back(object);
    for (const Box& box : boxes_of(a.boxes)) objects.push_back({object.points, box, object.mask});
  }

  /// If not, what is wrong with them is wrong for every image.
  bool have_places() const { return concepts.empty() || !concepts[0].examples.empty(); }

  std::vector<ConceptPrompt> concepts;
  std::vector<ObjectPrompt> objects;
};

bool looks_like_image(const fs::path& path) {
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  const std::vector<std::string> known = {".jpg", ".jpeg", ".png", ".webp"};
  return std::ranges::count(known, extension) != 0 && !path.filename().string().starts_with('.');
}

/// A folder stands for the images in it, by name.
std::vector<fs::path> list_images(const std::vector<std::string>& names) {
  std::vector<fs::path> images;
  for (const std::string& name : names) {
    std::error_code error;
    if (!fs::is_directory(name, error)) {
      images.emplace_back(name);
      continue;
    }
    const std::ptrdiff_t before = std::ssize(images);
    for (const auto& entry : fs::directory_iterator(name, error)) {
      if (looks_like_image(entry.path())) images.push_back(entry.path());
    }
    if (error) fail_on_file("read the folder", name, error.value());
    if (std::ssize(images) == before)
      fail(ErrorKind::not_found, "{} holds no JPEG, PNG or WebP file", name);
    std::sort(images.begin() + before, images.end());
  }
  return images;
}

/// Before any work, so that none is lost.
void prepare_outputs(const std::vector<fs::path>& images, const fs::path& folder) {
  std::map<fs::path, fs::path> sources;
  for (const fs::path& image : images) {
    const auto [entry, added] = sources.emplace(image.stem(), image);
    if (!added) {
      reject("{} and {} would both be written to {}.json; use a folder for each",
             entry->second.string(), image.string(), (folder / image.stem()).string());
    }
  }
  create_folder(folder);
}

Objects find_objects(const Sam3& sam, const Image& image, const Prompts& prompts,
                     const SegmentArguments& arguments) {
  const Sam3::EncodedImage encoded = sam.encode(image);
  if (!prompts.concepts.empty()) return sam.detect(encoded, prompts.concepts, arguments.detecting);
  Objects objects;
  for (const ObjectPrompt& prompt : prompts.objects) {
    const Objects more = sam.select(encoded, prompt, arguments.selecting);
    objects.insert(objects.end(), more.begin(), more.end());
  }
  return objects;
}

std::string as_text(const fs::path& path, const Objects& objects) {
  std::string text = fmt::format("{}: {} object{}\n", path.string(), objects.size(),
                                 objects.size() == 1 ? "" : "s");
  for (std::size_t i = 0; i < objects.size(); ++i) {
    const auto& [label, score, box, mask] = objects[i];
    text += fmt::format("{:4}  {}  score {:.3f}  box {:.0f},{:.0f},{:.0f},{:.0f}  {} pixels\n", i,
                        label, score, box.x0, box.y0, box.x1, box.y1, mask.area());
  }
  return text;
}

void report(const fs::path& path, const Image& image, const Objects& objects,
            const SegmentArguments& arguments, Console& console) {
  const std::string json =
      format_segmentation(path.string(), image.width(), image.height(), objects);
  console.result(arguments.format == "json" ? json : as_text(path, objects));
  if (arguments.output_dir.empty()) return;
  const std::string stem = (arguments.output_dir / path.stem()).string();
  for (std::size_t i = 0; i < objects.size(); ++i) {
    write_image(fmt::format("{}.mask-{:03}.png", stem, i), objects[i].mask.to_image());
    write_image(fmt::format("{}.cutout-{:03}.png", stem, i), cut_out(image, objects[i].mask));
  }
  write_image(stem + ".overlay.png", draw_overlay(image, objects));
  write_file(stem + ".json", json);
  console.note(fmt::format("wrote {0}.json and {0}.*.png", stem));
  if (const std::string next = fmt::format("{}.mask-{:03}.png", stem, objects.size());
      path_exists(next)) {
    console.reporter().warn(fmt::format(
        "the masks and cut-outs from {} on are left from an earlier run, and are not in {}.json",
        next, stem));
  }
}

}  // namespace

int segment(const CommonArguments& common, const SegmentArguments& arguments, Console& console) {
  if (const std::string problem = usage_problem(arguments); !problem.empty()) {
    console.error(problem);
    return exit_usage;
  }
  const Prompts prompts(arguments);
  const std::vector<fs::path> images = list_images(arguments.images);
  if (!arguments.output_dir.empty()) prepare_outputs(images, arguments.output_dir);

  const Device device = open_device(common, console);
  const std::string model(common.model.empty() ? Sam3::default_model : common.model);
  std::optional<Sam3> sam;
  std::size_t failures = 0;
  const auto skip_file = [&](std::string_view message) {
    console.error(message);
    ++failures;
  };
  for (const fs::path& path : images) {
    // The image is read before the model, so that a mistyped name does not cost a download.
    std::optional<Image> image;
    try {
      image = read_image(path, {.keep_alpha = true});
    } catch (const Error& error) {
      skip_file(error.what());
      continue;
    }
    if (!sam) {
      sam.emplace(open_checkpoint(model, common, console), device,
                  Sam3Options{parse_precision(common.precision)});
    }
    try {
      report(path, *image, find_objects(*sam, *image, prompts, arguments), arguments, console);
    } catch (const Error& error) {
      // Only a place that is outside this image, or its size, would not fail for the others too.
      const bool bad_place = error.kind() == ErrorKind::invalid_argument && prompts.have_places();
      if (!bad_place && error.kind() != ErrorKind::out_of_memory) throw;
      skip_file(fmt::format("{}: {}", path.string(), error.what()));
    }
  }
  if (failures > 0 && images.size() > 1)
    console.error(fmt::format("{} of {} images failed", failures, images.size()));
  return failures == 0 ? exit_done : exit_failed;
}

}  // namespace warploom::cli
