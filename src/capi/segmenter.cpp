#include "warploom/segmenter.h"

#include "capi/call.h"
#include "capi/image.h"

using namespace warploom;
using namespace warploom::capi;

struct warploom_sam3 {
  std::shared_ptr<Segmenter> model;
};

struct warploom_encoded_image {
  EncodedImage image;
};

namespace {

Box import_box(const warploom_box& box) { return {box.x0, box.y0, box.x1, box.y1}; }

warploom_objects* export_objects(const std::vector<SegmentedObject>& found) {
  Arena arena;
  auto& objects = arena.keep(std::vector<const warploom_object*>());
  for (const auto& [label, score, box, mask] : found) {
    objects.push_back(&arena.keep(warploom_object{arena.keep(label).c_str(),
                                                  score,
                                                  {box.x0, box.y0, box.x1, box.y1},
                                                  keep_image(mask.to_image(), arena)}));
  }
  return arena.release<warploom_objects>(objects.size(), objects.data());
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
    ObjectPrompt prompt;
    if (box != nullptr) prompt.box = import_box(*box);
    for (const warploom_point& each : required_list(points, count, "points")) {
      prompt.points.push_back({each.x, each.y, each.positive != 0});
    }
    return export_objects(model.select(required(encoded, "encoded").image, prompt,
                                       {.multimask = call.get("multimask", false)}));
  });
}
