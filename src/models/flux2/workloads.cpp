#include "models/flux2/workloads.h"

#include <memory>

#include "base/arithmetic.h"
#include "models/flux2/schedule.h"

namespace warploom::flux2 {
namespace {

/// A prompt of a usual length, and its padding.
Prompts make_up_prompts(std::int64_t rows, std::int64_t vocabulary) {
  constexpr std::int64_t length = 40, stride = 7919;
  Array ids(DType::i32, {rows, prompt_tokens}), mask(DType::boolean, {rows, prompt_tokens});
  for (std::int64_t i = 0; i < ids.size(); ++i) {
    if (i % prompt_tokens >= length) continue;
    ids.mutable_values<std::int32_t>()[i] = static_cast<std::int32_t>(i * stride % vocabulary);
    mask.mutable_values<bool>()[i] = true;
  }
  return {{"input_ids", ids}, {"attention_mask", mask}};
}

/// The pipeline's stages, on made-up tokens and so without a tokenizer.
struct Rehearsal {
  Rehearsal(Networks networks, const Recipe& recipe, const Device& device, Precision precision,
            Grid pixels)
      : engine(std::move(networks), device, {precision}) {
    const Networks& n = engine.networks();
    const DenoiserConfig& c = n.denoiser.config();
    const std::int64_t side = n.vae ? n.vae->config().token_pixels() : 16;
    const Grid grid{ceil_div(pixels.rows, side), ceil_div(pixels.columns, side)};
    job.layout = {.image = grid, .contrasts = recipe.contrasts};
    job.sigmas = Schedule().sigmas(recipe.steps, grid.area());
    job.guidance = static_cast<float>(recipe.guidance);
    job.noise = [shape = Shape{c.in_channels, grid.rows, grid.columns}](std::int64_t image) {
      return normal_noise(shape, image);
    };
    noise = normal_noise({1, 1, grid.area(), c.in_channels}, 0);
    engine.plan(job.layout);
    if (n.text) {
      job.prompts = make_up_prompts(job.layout.prompts(), n.text->vocabulary());
    } else {
      text = Buffer(device, normal_noise({job.layout.prompts(), prompt_tokens, c.text_width}, 1));
    }
  }

  void step() {
    if (!is_conditioned) {
      engine.condition(text, {}, job.guidance);
      engine.start(noise);
      is_conditioned = true;
    }
    engine.step(job.sigmas[0], job.sigmas[1]);
  }

  void decode() {
    const Grid grid = job.layout.image;
    engine.decode(noise.reshaped({grid.rows, grid.columns, noise.shape().back()}), {});
  }

  Engine engine;
  Job job;
  Buffer text;
  Array noise;
  bool is_conditioned = false;
};

}  // namespace

std::vector<Workload> workloads(Networks networks, const Recipe& recipe, const Device& device,
                                Precision precision, Grid pixels) {
  const auto r =
      std::make_shared<Rehearsal>(std::move(networks), recipe, device, precision, pixels);
  const auto profile = [r](Engine::Role role) {
    return [r, role](int runs) { return r->engine.profile(role, runs); };
  };
  const Networks& n = r->engine.networks();
  std::vector<Workload> all;
  if (n.text) {
    all.push_back({"text", [r] { r->text = r->engine.encode_text(r->job.prompts); },
                   profile(Engine::text_encoder)});
  }
  all.push_back({"step", [r] { r->step(); }, profile(Engine::denoiser)});
  if (n.vae) all.push_back({"decode", [r] { r->decode(); }, profile(Engine::vae_decoder)});
  if (n.text && n.vae) all.push_back({"image", [r] { r->engine.run(r->job, {}); }});
  return all;
}

}  // namespace warploom::flux2
