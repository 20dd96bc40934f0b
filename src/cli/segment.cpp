#include "cli/segment.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "base/fail.h"
#include "cli/image_files.h"
#include "cli/outputs.h"
#include "cli/segment_files.h"
#include "media/script.h"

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

bool is_video_file(const std::string& name) {
  std::error_code error;
  return media::names_video(name) && !fs::is_directory(name, error);
}

std::string video_problem(const SegmentArguments& a) {
  if (!a.examples.empty() || !a.negative_examples.empty() || a.selecting.multimask)
    return "--example and --multimask are for images; in a video, use --text, --point or --box";
  if (!a.prompts_file.empty() && !a.phrases.empty())
    return "phrases find their own objects, so --text cannot join --prompts";
  return "";
}

/// Empty if the prompts make sense together.
std::string usage_problem(const SegmentArguments& a) {
  if (a.examples.size() % 4 + a.negative_examples.size() % 4 + a.boxes.size() % 4 != 0)
    return "a box is X0,Y0,X1,Y1";
  if (a.points.size() % 2 + a.negative_points.size() % 2 != 0) return "a point is X,Y";
  const bool detects = !a.phrases.empty() || !a.examples.empty() || !a.negative_examples.empty();
  const bool refines = !a.points.empty() || !a.negative_points.empty() || !a.mask.empty();
  const bool selects = refines || !a.boxes.empty() || !a.prompts_file.empty();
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
  return a.as_video ? video_problem(a) : "";
}

Objects find_objects(const Segmenter& model, const Image& image, const Prompts& prompts,
                     const SegmentArguments& arguments) {
  const EncodedImage encoded = model.encode(image);
  if (!prompts.concepts.empty())
    return model.detect(encoded, prompts.concepts, arguments.detecting);
  Objects objects;
  for (const ObjectPrompt& prompt : prompts.objects) {
    const Objects more = model.select(encoded, prompt, arguments.selecting);
    objects.insert(objects.end(), more.begin(), more.end());
  }
  return objects;
}

std::string as_text(const fs::path& path, const Objects& objects) {
  std::string text = fmt::format("{}: {} object{}\n", media::one_line(path.string()),
                                 objects.size(), objects.size() == 1 ? "" : "s");
  for (std::size_t i = 0; i < objects.size(); ++i) text += describe_object(i, objects[i]);
  return text;
}

void report(const fs::path& path, const Image& image, const Objects& objects,
            const SegmentArguments& arguments, Console& console) {
  const std::string json =
      format_segmentation(path.string(), image.width(), image.height(), objects);
  console.result(arguments.format == "json" ? json : as_text(path, objects));
  if (arguments.output_dir.empty()) return;
  const SegmentFiles files(arguments.output_dir, path);
  files.write(image, objects, json);
  console.note(fmt::format("wrote {0}.json and {0}.*.png", files.stem()));
}

int segment(const CommonArguments& common, const SegmentArguments& arguments, Console& console) {
  if (arguments.as_video) return segment_videos(common, arguments, console);
  const Prompts prompts(arguments);
  const auto is_source = [](const fs::path& path) {
    return names_image(path) && !SegmentFiles::is_result(path);
  };
  const std::vector<std::string> images =
      expand_folders(arguments.inputs, is_source, "image", console);
  if (!arguments.output_dir.empty()) {
    prepare_outputs(images, [&](const fs::path& image) {
      const SegmentFiles files(arguments.output_dir, image);
      if (!arguments.overwrite) files.protect_others();
      return files.json();
    });
  }

  const Device device = open_device(common, console);
  std::shared_ptr<Segmenter> model;
  std::size_t failures = 0;
  const auto skip_file = [&](std::string_view message) {
    console.error(message);
    ++failures;
  };
  for (const std::string& path : images) {
    // The image is read before the model, so that a mistyped name does not cost a download.
    std::optional<Image> image;
    try {
      image = read_image(path, {.keep_alpha = true});
    } catch (const Error& error) {
      skip_file(error.what());
      continue;
    }
    if (!model) {
      model = open_segmenter(open_checkpoint(common.model, common, console), device,
                             {parse_precision(common.precision)});
    }
    try {
      report(path, *image, find_objects(*model, *image, prompts, arguments), arguments, console);
    } catch (const Error& error) {
      // Only a place that is outside this image, or its size, would not fail for the others too.
      const bool bad_place = error.kind() == ErrorKind::invalid_argument && prompts.have_places();
      if (!bad_place && error.kind() != ErrorKind::out_of_memory) throw;
      skip_file(fmt::format("{}: {}", path, error.what()));
    }
  }
  if (failures > 0 && images.size() > 1)
    console.error(fmt::format("{} of {} images failed", failures, images.size()));
  return failures == 0 ? exit_done : exit_failed;
}

/// A word without an image's extension may be a phrase, even if a folder has that name.
bool is_image(const std::string& word, bool has_images) {
  return names_image(word) || media::names_video(word) || (!has_images && names_file(word));
}

void declare(Flags& flags, CommonArguments& common, SegmentArguments& arguments) {
  const auto add_places = [&](const std::string& name, std::vector<double>& numbers, int count,
                              const std::string& help) {
    flags.add(name, numbers, help + "; repeatable")
        .numbers(count)
        .takes(count == 2 ? "X,Y" : "X0,Y0,X1,Y1");
  };
  const Flag images =
      flags.add("INPUT", arguments.inputs, "Images, folders of them, or videos").required();
  add_model_flag(flags, common, default_model(Task::segment));
  flags.add("--format", arguments.format, "The form of the list").one_of({"text", "json"});
  flags.add("--output-dir", arguments.output_dir, "Gets masks, cut-outs, overlay and JSON")
      .takes("DIR");
  flags.add_switch("--overwrite", arguments.overwrite, true,
                   "Replaces a NAME.json of another origin");

  flags.group("Find every object of a kind");
  flags.add_list("--text", arguments.phrases, "Short noun phrases", images, is_image)
      .prompt()
      .takes("PHRASE");
  add_places("--example", arguments.examples, 4, "A box around one of the kind");
  add_places("--negative-example", arguments.negative_examples, 4, "A box around another");
  flags.add("--threshold", arguments.detecting.threshold, "Keeps the scores above it")
      .range(0.0, 1.0)
      .shows_default();
  flags.add("--max-objects", arguments.detecting.max_objects, "For each phrase").range(1, 1 << 24);

  flags.group("Select one object");
  add_places("--box", arguments.boxes, 4, "A box around it");
  add_places("--point", arguments.points, 2, "A place on it");
  add_places("--negative-point", arguments.negative_points, 2, "A place off it");
  flags.add("--mask", arguments.mask, "A rough mask, white on black").takes("FILE");
  flags.add_switch("--multimask", arguments.selecting.multimask, true,
                   "Gives three readings, not one");

  flags.group("Follow objects through video");
  flags.add_switch("--video", arguments.as_video, true,
                   "Takes a folder as frames; the flags below imply it");
  flags.add("--frame", arguments.frame, "That the prompts are for, counting from 0")
      .range(0, 1 << 30);
  flags.add("--prompts", arguments.prompts_file, "JSON that lists prompts by object and frame")
      .takes("FILE");
  flags.add("--direction", arguments.direction, "From each object's first prompt")
      .one_of({"both", "forward", "backward"});
  flags.add("--fps", arguments.frame_rate, "Of a folder of frames")
      .range(1e-3, 1e4)
      .shows_default();

  flags.finish_with([&]() -> std::string {
    for (const char* name : {"--frame", "--prompts", "--direction", "--fps"})
      arguments.as_video |= flags.given(name);
    if (!arguments.as_video && std::ranges::any_of(arguments.inputs, is_video_file)) {
      if (!std::ranges::all_of(arguments.inputs, is_video_file))
        return "give either videos or images; with --video, a folder is a video too";
      arguments.as_video = true;
    }
    arguments.has_threshold = flags.given("--threshold");
    return usage_problem(arguments);
  });
}

}  // namespace

Prompts::Prompts(const SegmentArguments& a) {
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

std::string describe_object(std::size_t number, const SegmentedObject& object) {
  const auto& [label, score, box, mask] = object;
  return fmt::format("{:4}  {}  score {:.3f}  box {:.0f},{:.0f},{:.0f},{:.0f}  {} pixels\n", number,
                     media::one_line(label), score, box.x0, box.y0, box.x1, box.y1, mask.area());
}

Action segment_command(Flags& flags) { return make_action(flags, declare, segment); }

}  // namespace warploom::cli
