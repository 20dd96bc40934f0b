#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>

#include <mutex>

#include "bindings.h"
#include "warploom/video_tracking.h"

namespace warploom::python {
namespace {

using Corners = std::array<double, 4>;
using Objects = std::vector<SegmentedObject>;

Box box_of(const Corners& corners) { return {corners[0], corners[1], corners[2], corners[3]}; }

Objects detect(const Segmenter& model, const EncodedImage& image,
               const std::vector<std::string>& phrases,
               const std::vector<std::tuple<Corners, bool>>& examples, double threshold,
               int max_objects) {
  std::vector<ConceptPrompt> prompts;
  for (const std::string& phrase : phrases) {
    ConceptPrompt& prompt = prompts.emplace_back(ConceptPrompt{.text = phrase});
    for (const auto& [box, positive] : examples) prompt.examples.push_back({box_of(box), positive});
  }
  return model.detect(image, prompts, {.threshold = threshold, .max_objects = max_objects});
}

/// Points, a box and a mask.
using Prompt = std::tuple<std::vector<std::tuple<double, double, bool>>, std::optional<Corners>,
                          std::optional<Array>>;

ObjectPrompt prompt_of(const Prompt& given) {
  const auto& [points, box, mask] = given;
  ObjectPrompt prompt;
  for (const auto& [x, y, positive] : points) prompt.points.push_back({x, y, positive});
  if (box) prompt.box = box_of(*box);
  if (mask) prompt.mask = Image(*mask);
  return prompt;
}

Objects select_object(const Segmenter& model, const EncodedImage& image, const Prompt& prompt,
                      bool multimask) {
  return model.select(image, prompt_of(prompt), {.multimask = multimask});
}

Array mask_of(const SegmentedObject& object) {
  const Image grey = object.mask.to_image();
  Array mask(DType::boolean, {grey.height(), grey.width()});
  std::ranges::copy(grey.pixels(), mask.mutable_values<bool>().begin());
  return mask;
}

using ObjectState = std::tuple<std::string, double, Corners, int, int, std::vector<std::int64_t>>;

ObjectState state_of(const SegmentedObject& object) {
  const auto& [label, score, box, mask] = object;
  return {label, score, {box.x0, box.y0, box.x1, box.y1}, mask.width(), mask.height(), mask.runs()};
}

SegmentedObject object_of(const ObjectState& state) {
  const auto& [label, score, box, width, height, runs] = state;
  return {label, score, box_of(box), BinaryMask::from_runs(width, height, runs)};
}

void bind_images(nb::module_& module) {
  nb::class_<SegmentedObject>(module, "SegmentedObject")
      .def("__repr__", repr_of({"label", "score", "box"}))
      .def("__getstate__", state_of)
      .def("__setstate__",
           [](SegmentedObject& self, const ObjectState& state) {
             new (&self) SegmentedObject(object_of(state));
           })
      .def_ro("label", &SegmentedObject::label)
      .def_ro("score", &SegmentedObject::score)
      .def_prop_ro(
          "box",
          [](const SegmentedObject& self) {
            return std::tuple(self.box.x0, self.box.y0, self.box.x1, self.box.y1);
          },
          "(x0, y0, x1, y1), in pixels.")
      .def_prop_ro("mask", mask_of, "bool[height, width], unpacked at each use.")
      .def_prop_ro(
          "coco_counts", [](const SegmentedObject& self) { return self.mask.coco_counts(); },
          "The mask, as the counts of COCO's compressed RLE.");
  nb::class_<EncodedImage>(module, "EncodedImage", "An image's features, on the device.")
      .def_ro("width", &EncodedImage::width)
      .def_ro("height", &EncodedImage::height);
  nb::class_<Segmenter>(module, "Segmenter")
      .def_static(
          "open",
          [](const Checkpoint& files, const Device& device, std::string_view precision) {
            return open_segmenter(files, device, {parse_precision(precision)});
          },
          WithoutGil())
      .def(
          "encode",
          [](const Segmenter& self, const Array& pixels) { return self.encode(Image(pixels)); },
          WithoutGil())
      .def("detect", detect, WithoutGil())
      .def("select", select_object, WithoutGil());
}

/// Python's threads take turns at it.
struct SharedTracker {
  std::unique_ptr<Tracker> tracker;
  std::mutex mutex;
};

/// The thread that decodes must not call Python, which may be waiting for it with the GIL.
class Frames {
 public:
  Frames(std::shared_ptr<Segmenter> model, const std::filesystem::path& video, double frame_rate,
         const TrackOptions& options)
      : reporter_(options.reporter),
        tracking_(std::move(model),
                  VideoReader(video, {frame_rate, {std::bind_front(&Frames::keep_warning, this)}}),
                  options) {}

  std::optional<TrackedFrame> next() {
    const std::scoped_lock turn(turn_);
    std::optional<TrackedFrame> frame = tracking_.next();
    for (const std::string& warning : take_warnings()) reporter_.warn(warning);
    return frame;
  }

 private:
  void keep_warning(std::string_view warning) {
    const std::scoped_lock lock(mutex_);
    warnings_.emplace_back(warning);
  }

  std::vector<std::string> take_warnings() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(warnings_, {});
  }

  std::mutex turn_, mutex_;
  std::vector<std::string> warnings_;
  Reporter reporter_;
  VideoTracking tracking_;
};

void open_frames(Frames* self, std::shared_ptr<Segmenter> model, const std::filesystem::path& video,
                 double frame_rate,
                 const std::vector<std::tuple<int, std::int64_t, Prompt>>& prompts,
                 const std::vector<std::string>& phrases, std::int64_t phrase_frame,
                 std::optional<double> threshold, int max_objects, std::string_view direction,
                 const Reporter& reporter) {
  TrackOptions options{.phrases = phrases,
                       .phrase_frame = phrase_frame,
                       .threshold = threshold,
                       .max_objects = max_objects,
                       .direction = parse_track_direction(direction),
                       .reporter = reporter};
  for (const auto& [id, frame, prompt] : prompts)
    options.prompts.push_back({id, frame, prompt_of(prompt)});
  const nb::gil_scoped_release released;
  new (self) Frames(std::move(model), video, frame_rate, options);
}

void bind_tracking(nb::module_& module) {
  nb::class_<TrackedObject, SegmentedObject>(module, "TrackedObject")
      .def("__repr__", repr_of({"id", "label", "score", "box"}))
      .def("__getstate__",
           [](const TrackedObject& self) { return std::tuple(state_of(self), self.id); })
      .def("__setstate__",
           [](TrackedObject& self, const std::tuple<ObjectState, int>& state) {
             new (&self) TrackedObject{object_of(std::get<0>(state)), std::get<1>(state)};
           })
      .def_ro("id", &TrackedObject::id, "The same in every frame.");
  nb::class_<TrackedFrame>(module, "TrackedFrame")
      .def("__repr__", repr_of({"index", "time", "objects"}))
      .def_ro("index", &TrackedFrame::index)
      .def_ro("time", &TrackedFrame::time, "In seconds.")
      .def_prop_ro(
          "objects", [](const TrackedFrame& self) { return self.objects; },
          "Those that are in view, by their ids.")
      .def_prop_ro(
          "image", [](const TrackedFrame& self) { return self.image.array(); },
          "uint8[height, width, 3], copied at each use.")
      .def(
          "overlay", [](const TrackedFrame& self) { return draw_overlay(self).array(); },
          "The image, with each object tinted and outlined.");
  nb::class_<Frames>(module, "Frames")
      .def("__init__", open_frames, "model"_a, "video"_a, "frame_rate"_a, "prompts"_a, "phrases"_a,
           "phrase_frame"_a, "threshold"_a.none(), "max_objects"_a, "direction"_a, "reporter"_a)
      .def("next", &Frames::next, WithoutGil());
  nb::class_<SharedTracker>(module, "Tracker")
      .def(
          "__init__",
          [](SharedTracker* self, const Segmenter& model, const std::vector<std::string>& phrases,
             std::optional<double> threshold, int max_objects) {
            const nb::gil_scoped_release released;
            new (self) SharedTracker{model.tracker({phrases, threshold, max_objects})};
          },
          "model"_a, "phrases"_a, "threshold"_a.none(), "max_objects"_a)
      .def(
          "push",
          [](SharedTracker& self, const EncodedImage& frame) {
            const std::scoped_lock lock(self.mutex);
            return self.tracker->push(frame).value();
          },
          WithoutGil())
      .def(
          "prompt",
          [](SharedTracker& self, int id, const Prompt& prompt) {
            const std::scoped_lock lock(self.mutex);
            return self.tracker->prompt(id, prompt_of(prompt));
          },
          WithoutGil())
      .def(
          "remove",
          [](SharedTracker& self, int id) {
            const std::scoped_lock lock(self.mutex);
            self.tracker->remove(id);
          },
          WithoutGil());
}

}  // namespace

void bind_segmentation(nb::module_& module) {
  bind_images(module);
  bind_tracking(module);
  module.attr("default_segmenter") = default_model(Task::segment);
}

}  // namespace warploom::python
