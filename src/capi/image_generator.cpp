#include "warploom/image_generator.h"

#include "capi/call.h"
#include "capi/image.h"

using namespace warploom;
using namespace warploom::capi;

struct warploom_flux2 {
  std::shared_ptr<ImageGenerator> model;
};

namespace {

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

warploom_status warploom_flux2_open(const char* model, const warploom_device* device,
                                    const warploom_options* options, warploom_flux2** flux2) {
  return produce(flux2, [&] {
    const Call call(options, {"precision", "quantize", "lora", "lora_weight", "text_encoder", "vae",
                              "variant", "memory_limit"});
    ModelOptions settings{
        .precision = call.precision(), .reporter = call.reporter(), .loras = read_loras(call)};
    if (call.has("text_encoder")) {
      settings.text_encoder = call.checkpoint(nullptr, call.get<std::string>("text_encoder", ""));
    }
    if (call.has("vae")) settings.vae.emplace(call.get<std::string>("vae", ""), call.reporter());
    call.read("variant", settings.variant);
    call.read("memory_limit", settings.memory_limit);
    return Arena().release<warploom_flux2>(
        open_image_generator(call.checkpoint(model, default_model(Task::imagine)),
                             required(device, "device").device, settings));
  });
}

warploom_status warploom_flux2_imagine(const warploom_flux2* flux2, const char* prompt,
                                       const warploom_image* references, size_t count,
                                       const warploom_options* options, warploom_image** image) {
  return produce(image, [&] {
    const Call call(options, {"width", "height", "steps", "guidance", "negative_prompt", "seed"});
    const ImageGenerator& model = *required(flux2, "flux2").model;
    ImagineOptions settings{.reporter = call.reporter()};
    call.read("width", settings.width);
    call.read("height", settings.height);
    call.read("steps", settings.steps);
    call.read("guidance", settings.guidance);
    call.read("negative_prompt", settings.negative_prompt);
    call.read_seed(settings.seed);
    for (const warploom_image& each : required_list(references, count, "references")) {
      settings.references.push_back(import_image(each));
    }
    return export_image(model.imagine(required_text(prompt, "prompt"), settings).at(0).image);
  });
}
