// Images, and the pipelines that make and segment them.

#include "capi/call.h"
#include "warploom/flux2.h"
#include "warploom/sam3.h"

using namespace warploom;
using namespace warploom::capi;

struct warploom_flux2 {
  Flux2 model;
};

struct warploom_sam3 {
  Sam3 model;
};

struct warploom_encoded_image {
  Sam3::EncodedImage image;
};

namespace {

Image import_image(const warploom_image& given) {
  const std::uint8_t* first = &required(given.pixels, "pixels");
  Image image(given.width, given.height, given.channels);
  std::copy_n(first, image.pixels().size(), image.mutable_pixels().begin());
  return image;
}

warploom_image keep_image(Image image, Arena& arena) {
  const Image& kept = arena.keep(std::move(image));
  return {kept.width(), kept.height(), kept.channels(), kept.pixels().data()};
}

warploom_image* export_image(Image image) {
  Arena arena;
  return arena.release<warploom_image>(keep_image(std::move(image), arena));
}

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

std::vector<Lora> read_loras(const Call& call) {
  const auto files = call.get("lora", std::vector<std::string>());
  const auto weights = call.get("lora_weight", std::vector<double>(files.size(), 1));
  if (weights.size() != files.size()) {
    reject("there are {} values of lora_weight for {} of lora", weights.size(), files.size());
  }
  std::vector<Lora> loras(files.size());
  for (std::size_t i = 0; i < files.size(); ++i) loras[i] = {files[i], weights[i]};
  return loras;
}

}  // namespace

warploom_status warploom_image_read(const char* path, const warploom_options* options,
                                    warploom_image** image) {
  return produce(image, [&] {
    const Call call(options, {"keep_alpha", "max_pixels"});
    ImageReadOptions settings;
    call.read("keep_alpha", settings.keep_alpha);
    call.read("max_pixels", settings.max_pixels);
    return export_image(read_image(required_text(path, "path"), settings));
  });
}

warploom_status warploom_image_write(const char* path, const warploom_image* image,
                                     const warploom_options* options) {
  return guarded([&] {
    const Call call(options, {"quality"});
    ImageWriteOptions settings;
    call.read("quality", settings.quality);
    write_image(required_text(path, "path"), import_image(required(image, "image")), settings);
  });
}

warploom_status warploom_flux2_open(const char* model, const warploom_device* device,
                                    const warploom_options* options, warploom_flux2** flux2) {
  return produce(flux2, [&] {
    const Call call(options, {"precision", "quantize", "lora", "lora_weight", "text_encoder", "vae",
                              "variant", "memory_limit"});
    Flux2Options settings{
        .precision = call.precision(), .loras = read_loras(call), .reporter = call.reporter()};
    if (call.has("text_encoder")) {
      settings.text_encoder = call.checkpoint(nullptr, call.get<std::string>("text_encoder", ""));
    }
    if (call.has("vae")) settings.vae.emplace(call.get<std::string>("vae", ""), call.reporter());
    call.read("variant", settings.variant);
    call.read("memory_limit", settings.memory_limit);
    return Arena().release<warploom_flux2>(Flux2(call.checkpoint(model, Flux2::default_model),
                                                 required(device, "device").device, settings));
  });
}

warploom_status warploom_flux2_imagine(const warploom_flux2* flux2, const char* prompt,
                                       const warploom_image* references, size_t count,
                                       const warploom_options* options, warploom_image** image) {
  return produce(image, [&] {
    const Call call(options, {"width", "height", "steps", "guidance", "negative_prompt", "seed"});
    const Flux2& model = required(flux2, "flux2").model;
    ImagineOptions settings{.reporter = call.reporter()};
    call.read("width", settings.width);
    call.read("height", settings.height);
    call.read("steps", settings.steps);
    call.read("guidance", settings.guidance);
    call.read("negative_prompt", settings.negative_prompt);
    call.read("seed", settings.seed);
    for (const warploom_image& each : required_list(references, count, "references")) {
      settings.references.push_back(import_image(each));
    }
    return export_image(model.imagine(required_text(prompt, "prompt"), settings).at(0).image);
  });
}

warploom_status warploom_sam3_open(const char* model, const warploom_device* device,
                                   const warploom_options* options, warploom_sam3** sam3) {
  return produce(sam3, [&] {
    const Call call(options, {"precision", "quantize"});
    return Arena().release<warploom_sam3>(Sam3(call.checkpoint(model, Sam3::default_model),
                                               required(device, "device").device,
                                               {call.precision()}));
  });
}

warploom_status warploom_sam3_encode(const warploom_sam3* sam3, const warploom_image* image,
                                     const warploom_options* options,
                                     warploom_encoded_image** encoded) {
  return produce(encoded, [&] {
    const Call call(options, {});
    const Sam3& model = required(sam3, "sam3").model;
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
    const Sam3& model = required(sam3, "sam3").model;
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
    const Sam3& model = required(sam3, "sam3").model;
    ObjectPrompt prompt;
    if (box != nullptr) prompt.box = import_box(*box);
    for (const warploom_point& each : required_list(points, count, "points")) {
      prompt.points.push_back({each.x, each.y, each.positive != 0});
    }
    return export_objects(model.select(required(encoded, "encoded").image, prompt,
                                       {.multimask = call.get("multimask", false)}));
  });
}
