#include <mutex>

#include "capi/call.h"
#include "capi/image.h"
#include "warploom/video_tracking.h"

using namespace warploom;
using namespace warploom::capi;

struct warploom_sam3 {
  std::shared_ptr<Segmenter> model;
};

struct warploom_encoded_image {
  EncodedImage image;
};

struct warploom_tracking {
  VideoTracking tracking;
  std::mutex mutex;
};

struct warploom_tracker {
  std::unique_ptr<Tracker> tracker;
  std::mutex mutex;
};

namespace {

Box import_box(const warploom_box& box) { return {box.x0, box.y0, box.x1, box.y1}; }

ObjectPrompt import_prompt(const warploom_box* box, const warploom_point* points, size_t count) {
  ObjectPrompt prompt;
  if (box != nullptr) prompt.box = import_box(*box);
  for (const warploom_point& each : required_list(points, count, "points"))
    prompt.points.push_back({each.x, each.y, each.positive != 0});
  return prompt;
}

warploom_objects keep_objects(const TrackedObjects& found, Arena& arena) {
  auto& objects = arena.keep(std::vector<const warploom_object*>());
  for (const TrackedObject& object : found) {
    const Box& box = object.box;
    objects.push_back(&arena.keep(warploom_object{arena.keep(object.label).c_str(),
                                                  object.score,
                                                  {box.x0, box.y0, box.x1, box.y1},
                                                  keep_image(object.mask.to_image(), arena),
                                                  object.id}));
  }
  return {objects.size(), objects.data()};
}

warploom_objects* export_objects(const TrackedObjects& found) {
  Arena arena;
  return arena.release<warploom_objects>(keep_objects(found, arena));
}

warploom_objects* export_objects(const std::vector<SegmentedObject>& found) {
  TrackedObjects numbered;
  for (const SegmentedObject& object : found)
    numbered.push_back({object, static_cast<int>(numbered.size())});
  return export_objects(numbered);
}

template <typename Options>
void read_phrases(const Call& call, Options& settings) {
  call.read("text", settings.phrases);
  call.read("threshold", settings.threshold);
  call.read("max_objects", settings.max_objects);
}

}  // namespace

warploom_status warploom_sam3_open(const char* model, const warploom_device* device,
                                   const warploom_options* options, warploom_sam3** sam3) {
  return produce(sam3, [&] {
    const Call call(options, {"precision", "quantize"});
    return Arena().release<warploom_sam3>(
        open_segmenter(call.checkpoint(model, default_model(Task::segment)),
                       required(device, "device").device, {call.precision()}));
  });
}

warploom_status warploom_sam3_encode(const warploom_sam3* sam3, const warploom_image* image,
                                     const warploom_options* options,
                                     warploom_encoded_image** encoded) {
  return produce(encoded, [&] {
    const Call call(options, {});
    const Segmenter& model = *required(sam3, "sam3").model;
    return Arena().release<warploom_encoded_image>(
        model.encode(import_image(required(image, "image"))));
  });
}

warploom_status warploom_sam3_detect(const warploom_sam3* sam3,
                                     const warploom_encoded_image* encoded, const char* phrase,
                                     const warploom_example* examples, size_t count,
                                     const warploom_options* options, warploom_objects** objects) {
  return produce(objects, [&] {
    const Call call(options, {"threshold", "max_objects"});
    const Segmenter& model = *required(sam3, "sam3").model;
    DetectOptions settings;
    call.read("threshold", settings.threshold);
    call.read("max_objects", settings.max_objects);
    ConceptPrompt prompt{.text = phrase != nullptr ? phrase : ""};
    for (const warploom_example& each : required_list(examples, count, "examples")) {
      prompt.examples.push_back({import_box(each.box), each.positive != 0});
    }
    return export_objects(model.detect(required(encoded, "encoded").image, {prompt}, settings));
  });
}

warploom_status warploom_sam3_select(const warploom_sam3* sam3,
                                     const warploom_encoded_image* encoded, const warploom_box* box,
                                     const warploom_point* points, size_t count,
                                     const warploom_options* options, warploom_objects** objects) {
  return produce(objects, [&] {
    const Call call(options, {"multimask"});
    const Segmenter& model = *required(sam3, "sam3").model;
    const ObjectPrompt prompt = import_prompt(box, points, count);
    return export_objects(model.select(required(encoded, "encoded").image, prompt,
                                       {.multimask = call.get("multimask", false)}));
  });
}

warploom_status warploom_sam3_track(const warploom_sam3* sam3, const char* video,
                                    const warploom_video_prompt* prompts, size_t count,
                                    const warploom_options* options, warploom_tracking** tracking) {
  return produce(tracking, [&] {
    const Call call(options, {"text", "frame", "threshold", "max_objects", "direction", "fps"});
    TrackOptions settings{.reporter = call.reporter()};
    read_phrases(call, settings);
    call.read("frame", settings.phrase_frame);
    settings.direction = parse_track_direction(call.get<std::string>("direction", "both"));
    for (const warploom_video_prompt& each : required_list(prompts, count, "prompts")) {
      settings.prompts.push_back(
          {each.id, each.frame, import_prompt(each.box, each.points, each.count)});
    }
    VideoReadOptions reading{.reporter = call.reporter()};
    call.read("fps", reading.frame_rate);
    return Arena().release<warploom_tracking>(
        VideoTracking(required(sam3, "sam3").model,
                      VideoReader(required_text(video, "video"), reading), settings));
  });
}

warploom_status warploom_tracking_next(warploom_tracking* tracking, const warploom_options* options,
                                       warploom_tracked_frame** frame) {
  return produce(frame, [&]() -> warploom_tracked_frame* {
    const Call call(options, {});
    const std::scoped_lock lock(required(tracking, "tracking").mutex);
    const std::optional<TrackedFrame> next = tracking->tracking.next();
    if (!next) return nullptr;
    Arena arena;
    return arena.release<warploom_tracked_frame>(next->index, next->time,
                                                 keep_image(next->image, arena),
                                                 &arena.keep(keep_objects(next->objects, arena)));
  });
}

warploom_status warploom_sam3_tracker(const warploom_sam3* sam3, const warploom_options* options,
                                      warploom_tracker** tracker) {
  return produce(tracker, [&] {
    const Call call(options, {"text", "threshold", "max_objects"});
    TrackerOptions settings;
    read_phrases(call, settings);
    return Arena().release<warploom_tracker>(required(sam3, "sam3").model->tracker(settings));
  });
}

warploom_status warploom_tracker_push(warploom_tracker* tracker,
                                      const warploom_encoded_image* frame,
                                      const warploom_options* options, warploom_objects** objects) {
  return produce(objects, [&] {
    const Call call(options, {});
    const std::scoped_lock lock(required(tracker, "tracker").mutex);
    return export_objects(tracker->tracker->push(required(frame, "frame").image).value());
  });
}

warploom_status warploom_tracker_prompt(warploom_tracker* tracker, int id, const warploom_box* box,
                                        const warploom_point* points, size_t count,
                                        const warploom_options* options,
                                        warploom_objects** objects) {
  return produce(objects, [&] {
    const Call call(options, {});
    const std::scoped_lock lock(required(tracker, "tracker").mutex);
    return export_objects(tracker->tracker->prompt(id, import_prompt(box, points, count)));
  });
}

warploom_status warploom_tracker_remove(warploom_tracker* tracker, int id) {
  return guarded([&] {
    const std::scoped_lock lock(required(tracker, "tracker").mutex);
    tracker->tracker->remove(id);
  });
}
