#include "models/flux2/kind.h"

#include <cstring>

#include "base/fail.h"
#include "models/flux2/gguf_export.h"
#include "models/flux2/source.h"
#include "models/flux2/workloads.h"
#include "models/registry/graph_inputs.h"
#include "warploom/flux2.h"

namespace warploom::flux2 {
namespace {

using namespace registry;

Config part_of(const Config& config, std::string_view name) {
  if (!config.contains(name)) {
    fail(ErrorKind::not_found, "{} has no {}; give the folder of a whole pipeline, or of that part",
         config.origin(), name);
  }
  return config.object(name);
}

Denoiser denoiser_of(const Model& model) {
  return {DenoiserConfig(part_of(model.config, denoiser_part)), model.weights / denoiser_part};
}

Vae vae_of(const Model& model) {
  return {VaeConfig(part_of(model.config, vae_part)), model.weights / vae_part};
}

TextEncoder text_encoder_of(const Model& model) {
  return {part_of(model.config, text_part), model.weights / text_part};
}

/// The ports of the denoiser's graphs, sized by the arrays that are given for them.
class DenoiserPorts {
 public:
  DenoiserPorts(const Model& model, NamedArrays& inputs)
      : denoiser(denoiser_of(model)),
        inputs_(inputs),
        batch_(shape_of(inputs, "hidden_states", {"batch", "tokens", "channels"})[0]) {}

  Tokens image() { return tokens("hidden_states", "img_ids", denoiser.config().in_channels); }
  Tokens text() { return tokens("encoder_hidden_states", "txt_ids", denoiser.config().text_width); }

  Tensor time() {
    if (!inputs_.contains("temb")) {
      shape_of(inputs_, "timestep", {"batch"});
      return denoiser.embed_time(
          {scalars("timestep"), scalars("guidance"), scalars("timestep_target")});
    }
    return flow.input("temb", DType::f32, {batch_, denoiser.config().width()});
  }

  Denoiser denoiser;
  Flow flow;

 private:
  Tokens tokens(const std::string& name, const std::string& ids_name, std::int64_t channels) {
    const std::int64_t count = shape_of(inputs_, name, {"batch", "tokens", "channels"})[1];
    if (const auto ids = inputs_.find(ids_name); ids != inputs_.end()) {
      ids->second = first_row(ids->second.to(DType::f32));
    }
    return {flow.input(name, DType::f32, {batch_, count, channels}),
            flow.input(ids_name, DType::f32, {count, std::ssize(denoiser.config().rope_axes)})};
  }

  /// Like diffusers, takes ids with a batch axis, and reads only their first row.
  static Array first_row(const Array& ids) {
    if (ids.shape().size() != 3 || ids.size() == 0) return ids;
    Array row(DType::f32, {ids.shape()[1], ids.shape()[2]});
    std::memcpy(row.mutable_bytes().data(), ids.bytes().data(), row.bytes().size());
    return row;
  }

  Tensor scalars(const std::string& name) {
    if (!inputs_.contains(name)) return {};
    return flow.input(name, DType::f32, {shape_of(inputs_, name, {"batch"})[0] == 1 ? 1 : batch_});
  }

  NamedArrays& inputs_;
  std::int64_t batch_;
};

Graph build_denoiser(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  DenoiserPorts p(model, inputs);
  const Tokens image = p.image(), text = p.text();
  return p.flow.output("sample", p.denoiser.velocity(image, text, p.time())).graph();
}

Graph build_dual_section(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  DenoiserPorts p(model, inputs);
  const Tokens image = p.image(), text = p.text();
  return p.flow.output("hidden_states", p.denoiser.dual_section(image, text, p.time())).graph();
}

Tensor planes_input(const NamedArrays& inputs, const std::string& name, std::int64_t channels) {
  Shape shape = shape_of(inputs, name, {"batch", "channels", "height", "width"});
  shape[1] = channels;
  return input(name, DType::f32, shape);
}

Graph build_vae_encoder(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  return Graph().output("mean", vae_of(model).encode(planes_input(inputs, "x", 3)));
}

Graph build_vae_decoder(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  const Vae vae = vae_of(model);
  return Graph().output("sample",
                        vae.decode(planes_input(inputs, "z", vae.config().latent_channels)));
}

Graph build_text_encoder(const Model& model, NamedArrays& inputs, DType /*state_type*/) {
  const Shape ids = ids_shape(inputs);
  inputs.try_emplace("attention_mask", ids, std::vector<std::int32_t>(element_count(ids), 1));
  return text_encoder_of(model).graph(ids[0], ids[1]);
}

// The examples are for an image of 1024 by 1024.

NamedArrays example_tokens(const Config& config) {
  const DenoiserConfig c(part_of(config, denoiser_part));
  NamedArrays inputs = {
      {"hidden_states", Array(DType::f32, {1, 4096, c.in_channels})},
      {"encoder_hidden_states", Array(DType::f32, {1, prompt_tokens, c.text_width})},
      {"timestep", Array(DType::f32, {1})}};
  if (c.embeds_guidance) inputs["guidance"] = Array(DType::f32, {1});
  return inputs;
}

NamedArrays example_planes(const Config& config) {
  const VaeConfig c(part_of(config, vae_part));
  const std::int64_t side = 2048 / c.token_pixels();
  return {{"x", Array(DType::f32, {1, 3, 1024, 1024})},
          {"z", Array(DType::f32, {1, c.latent_channels, side, side})}};
}

NamedArrays example_prompt(const Config& /*config*/) {
  return {{"input_ids", Array(DType::i32, {1, prompt_tokens})}};
}

Shapes weight_shapes(const Config& config) {
  Shapes all;
  const auto add = [&](std::string_view part, Shapes (*shapes_of)(const Config&)) {
    if (!config.contains(part)) return;
    for (const auto& [name, shape] : shapes_of(config.object(part))) {
      all[fmt::format("{}.{}", part, name)] = shape;
    }
  };
  add(denoiser_part, [](const Config& c) { return Denoiser::weight_shapes(DenoiserConfig(c)); });
  add(vae_part, [](const Config& c) { return Vae::weight_shapes(VaeConfig(c)); });
  add(text_part, TextEncoder::weight_shapes);
  return all;
}

std::vector<Workload> stages(const Model& model, const Device& device, Precision precision,
                             const WorkloadSizes& sizes) {
  Networks networks(
      model.config.contains(text_part) ? std::optional(text_encoder_of(model)) : std::nullopt,
      denoiser_of(model),
      model.config.contains(vae_part) ? std::optional(vae_of(model)) : std::nullopt);
  const std::string_view variant = variant_in(model.config);
  const Recipe recipe(variant.empty() ? "distilled" : variant, networks.denoiser.config());
  return workloads(std::move(networks), recipe, device, precision,
                   {sizes.image_height, sizes.image_width});
}

Model read_parts(const Checkpoint& checkpoint, bool with_weights) {
  Part whole = open_whole(checkpoint, with_weights);
  return {std::move(whole.config), std::move(whole.weights)};
}

class Pipeline final : public ImageGenerator {
 public:
  Pipeline(const Checkpoint& checkpoint, const Device& device, const ModelOptions& o)
      : flux_(checkpoint, device,
              {o.precision, o.text_encoder, o.vae, o.loras, o.variant, o.memory_limit,
               o.keep_loaded, o.reporter, o.variant_per_call}) {}

  std::vector<Picture> imagine(std::string_view prompt,
                               const ImagineOptions& options) const override {
    return flux_.imagine(prompt, options);
  }

 private:
  Flux2 flux_;
};

}  // namespace

registry::ModelKind kind() {
  return {
      .model_types = {"flux2"},
      .recognises = is_flux2,
      .read = read_parts,
      .tasks = {.imagine = open_as<ImageGenerator, Pipeline>},
      .default_models = {{Task::imagine, Flux2::default_model}},
      .graphs = {{"denoiser", "diffusion", build_denoiser, example_tokens},
                 {"dual_section", "diffusion", build_dual_section, example_tokens},
                 {"text_encoder", "diffusion", build_text_encoder, example_prompt},
                 {"vae_encoder", "diffusion", build_vae_encoder, example_planes},
                 {"vae_decoder", "diffusion", build_vae_decoder, example_planes}},
      .weight_shapes = weight_shapes,
      .workloads = stages,
      .bench_flags = {"--size"},
      .half_type = [](const Model& /*model*/) { return DType::bf16; },
      .describe_for_gguf =
          [](const Checkpoint& source, const Reporter& reporter) {
            return std::optional(describe_for_gguf(source, reporter));
          },
  };
}

}  // namespace warploom::flux2
