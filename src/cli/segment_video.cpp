#include <fmt/format.h>

#include <future>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "cli/outputs.h"
#include "cli/segment.h"
#include "cli/track_files.h"
#include "media/script.h"

namespace warploom::cli {
namespace {

TrackOptions options_of(const SegmentArguments& arguments, Console& console) {
  TrackOptions options{.phrases = arguments.phrases,
                       .phrase_frame = arguments.frame,
                       .max_objects = arguments.detecting.max_objects,
                       .direction = parse_track_direction(arguments.direction),
                       .reporter = console.reporter()};
  if (!arguments.phrases.empty()) {
    if (arguments.has_threshold) options.threshold = arguments.detecting.threshold;
    return options;
  }
  for (const ObjectPrompt& prompt : Prompts(arguments).objects) {
    if (prompt.points.empty() && !prompt.box && !prompt.mask) continue;
    options.prompts.push_back({static_cast<int>(options.prompts.size()), arguments.frame, prompt});
  }
  if (!arguments.prompts_file.empty()) {
    const std::vector<VideoPrompt> listed = read_video_prompts(arguments.prompts_file);
    options.prompts.insert(options.prompts.end(), listed.begin(), listed.end());
  }
  return options;
}

std::string as_text(const TrackedFrame& frame) {
  std::string text = fmt::format("frame {} at {:.3f} s: {} object{}\n", frame.index, frame.time,
                                 frame.objects.size(), frame.objects.size() == 1 ? "" : "s");
  for (const TrackedObject& object : frame.objects) text += describe_object(object.id, object);
  return text;
}

/// Each frame is written while the next is tracked. Returns whether it reached the end.
bool write_frames(VideoTracking& tracking, bool as_json, TrackFiles* files, Console& console) {
  std::optional<TrackedFrame> frame = tracking.next();
  // From here on there is something to keep, so Ctrl-C ends the files in good order.
  const Interrupt interrupt;
  std::future<void> writing;
  while (frame) {
    if (writing.valid()) writing.get();
    writing = std::async(on_any_thread, [=, &console, frame = std::move(*frame)] {
      const std::string json = as_json || files != nullptr ? format_segmentation(frame) : "";
      console.result(as_json ? json : as_text(frame));
      if (files != nullptr) files->write(frame, json);
    });
    frame = Interrupt::pressed() ? std::nullopt : tracking.next();
  }
  if (writing.valid()) writing.get();
  return !Interrupt::pressed();
}

}  // namespace

int segment_videos(const CommonArguments& common, const SegmentArguments& arguments,
                   Console& console) {
  const TrackOptions options = options_of(arguments, console);
  if (!arguments.output_dir.empty()) {
    prepare_outputs(arguments.inputs, [&](const std::string& video) {
      const TrackPaths paths(arguments.output_dir, video);
      if (!arguments.overwrite) paths.protect_others();
      return paths.lines();
    });
  }
  const Device device = open_device(common, console);
  std::shared_ptr<Segmenter> model;
  for (const std::string& path : arguments.inputs) {
    // The video is opened before the model, so that a mistyped name does not cost a download.
    VideoReader video(path, {arguments.frame_rate, console.reporter()});
    if (!model) {
      model = open_segmenter(open_checkpoint(common.model, common, console), device,
                             {parse_precision(common.precision)});
    }
    VideoTracking tracking(model, std::move(video), options);
    if (arguments.inputs.size() > 1) console.note(media::one_line(path));
    std::optional<TrackFiles> files;
    if (!arguments.output_dir.empty())
      files.emplace(TrackPaths(arguments.output_dir, path), console);
    const bool is_whole =
        write_frames(tracking, arguments.format == "json", files ? &*files : nullptr, console);
    if (files) files->finish();
    if (is_whole) continue;
    console.error("interrupted; the results cover the frames so far");
    return exit_failed;
  }
  return exit_done;
}

}  // namespace warploom::cli
