#include "models/flux2/engine.h"

#include <algorithm>
#include <array>
#include <future>

#include "base/byte_text.h"
#include "base/fail.h"
#include "base/finite.h"
#include "base/parallel.h"
#include "runtime/memory_need.h"

namespace warploom::flux2 {
namespace {

constexpr auto role_names =
    std::to_array<std::string_view>({"text encoder", "VAE's encoder", "denoiser", "VAE's decoder"});

std::size_t budget_of(const Device& device, const EngineOptions& options) {
  // The rest is for what a plan does not count, such as a backend's workspace.
  return options.memory_limit != 0 ? options.memory_limit : device.free_memory() / 10 * 9;
}

void run_checked(Context& context, Engine::Role role) {
  context.run();
  const Array probe = context.read("probe");
  if (all_finite(probe.values<float>())) return;
  fail(ErrorKind::bad_data,
       "the {} gave values that are not finite; the weights may be damaged, a LoRA too strong, or "
       "the precision f16, whose range is too small where bf16's is not",
       role_names.at(role));
}

/// [channels, rows, columns] to [1, 1, tokens, channels].
Array channels_last(const Array& planes) {
  const std::int64_t channels = planes.shape()[0], tokens = planes.size() / channels;
  Array result(DType::f32, {1, 1, tokens, channels});
  const std::span<const float> in = planes.values<float>();
  const std::span<float> out = result.mutable_values<float>();
  constexpr std::int64_t run = 16;  // Of tokens: a line of the cache from each plane.
  for (std::int64_t first = 0; first < tokens; first += run) {
    for (std::int64_t c = 0; c < channels; ++c) {
      for (std::int64_t t = first; t < std::min(first + run, tokens); ++t) {
        out[t * channels + c] = in[c * tokens + t];
      }
    }
  }
  return result;
}

}  // namespace

Networks::Networks(std::optional<TextEncoder> text_encoder, Denoiser transformer,
                   std::optional<Vae> autoencoder)
    : text(std::move(text_encoder)), denoiser(std::move(transformer)), vae(std::move(autoencoder)) {
  const DenoiserConfig& c = denoiser.config();
  if (text && text->width() != c.text_width) {
    fail(ErrorKind::bad_data,
         "the text encoder gives {} channels and the denoiser takes {}; klein 4B needs Qwen3-4B, "
         "klein 9B Qwen3-8B, and dev Mistral Small 3.2",
         text->width(), c.text_width);
  }
  const std::int64_t channels = vae ? vae->config().token_channels() : c.in_channels;
  if (c.in_channels != channels || c.out_channels != channels || c.rope_axes.size() != 4) {
    fail(ErrorKind::bad_data,
         "the denoiser must take and give tokens of {} channels with 4 axes of position, and maps "
         "{} to {} with {}",
         channels, c.in_channels, c.out_channels, c.rope_axes.size());
  }
}

Engine::Engine(Networks networks, Device device, const EngineOptions& options)
    : networks_(std::move(networks)),
      device_(std::move(device)),
      options_(CompileOptions::profile("diffusion", options.precision)),
      budget_(budget_of(device_, options)),
      keep_loaded_(options.keep_loaded),
      text_(
          [this](Form form) { return networks_.text.value().graph(form.prompts(), prompt_tokens); },
          device_, options_),
      encoder_([this](Form) { return coder_of(vae_encoder).graph("rows", "columns"); }, device_,
               options_),
      step_(
          [this](Form form) {
            return step_graph(networks_.denoiser, form, operand_type(device_, options_));
          },
          device_, options_),
      cache_(
          [this](Form form) {
            return cache_graph(networks_.denoiser, form, operand_type(device_, options_));
          },
          device_, options_),
      decoder_([this](Form) { return coder_of(vae_decoder).graph("rows", "columns"); }, device_,
               options_) {}

std::vector<Array> Engine::run(const Job& job, const Reporter& reporter) {
  try {
    std::vector<Array> images = run_stages(job, reporter);
    if (!keep_loaded_) unload_all_but();
    return images;
  } catch (...) {
    if (!keep_loaded_) unload_all_but();
    throw;
  }
}

std::vector<Array> Engine::run_stages(const Job& job, const Reporter& reporter) {
  plan(job.layout);
  // The host draws each image's noise while the device is busy with what comes before it.
  const auto draw = [&job](std::int64_t image) {
    return std::async(on_any_thread, [&job, image] { return channels_last(job.noise(image)); });
  };
  std::future<Array> noise = draw(0);
  reporter.progress({"encoding the prompt", 0, 1, "passes"});
  const Buffer text = encode_text(job.prompts);
  const Array references = encode_references(job.references, reporter);

  const std::int64_t steps = std::ssize(job.sigmas) - 1;
  Progress progress{"denoising", 0, static_cast<double>(steps * job.images), "steps"};
  reporter.progress(progress);
  condition(text, references, job.guidance);
  std::vector<Array> results;
  for (std::int64_t image = 0; image < job.images; ++image) {
    start(noise.get());
    if (image + 1 < job.images) noise = draw(image + 1);
    for (std::int64_t i = 0; i < steps; ++i) {
      step(job.sigmas[i], job.sigmas[i + 1]);
      ++progress.done;
      reporter.progress(progress);
    }
    results.push_back(latents());
  }
  for (Array& result : results) result = decode(result, reporter);
  return results;
}

// ---- Graphs ----

Engine::Task Engine::text_task(const Layout& layout) {
  return {text_encoder, &text_, {.contrasts = layout.contrasts}};
}

Engine::Task Engine::step_task(const Layout& layout) {
  return {denoiser, &step_, layout.form(), sizes_of(layout)};
}

Engine::Task Engine::cache_task(const Layout& layout) {
  return {denoiser, &cache_, layout.form(), sizes_of(layout)};
}

Coder Engine::coder_of(Role role) const {
  return (role == vae_encoder ? encoder_of : decoder_of)(networks_.vae.value());
}

Engine::Task Engine::vae_task(Role role, Grid tokens) {
  return {role, role == vae_encoder ? &encoder_ : &decoder_, {}, sizes_of(tokens)};
}

// ---- Memory ----

std::size_t Engine::need_of(const Task& task) const {
  return runtime::memory_need(task.graph->graph(task.form), device_, options_, task.sizes);
}

std::size_t Engine::checked_need(const Task& task) const {
  const std::size_t need = need_of(task);
  check_need(task.role, need);
  return need;
}

void Engine::check_need(Role role, std::size_t need) const {
  if (need <= budget_) return;
  fail(ErrorKind::out_of_memory, "the {} needs {} on {}, where {} may be used; {}",
       role_names.at(role), byte_text(need), device_.info().name, byte_text(budget_),
       role == text_encoder ? "quantise it, as with --quantize q4_k"
       : role == denoiser   ? "quantise it, as with --quantize q4_k, or make a smaller image"
                            : "allow it more");
}

/// Returns the largest need without tiles.
std::size_t Engine::plan_vae(Role role, const std::vector<Grid>& grids, Plan& plan) {
  std::size_t largest = 0;
  for (const Grid& grid : grids) {
    const Task task = vae_task(role, grid);
    const std::size_t need = need_of(task);
    largest = std::max(largest, need);
    if (need <= budget_) continue;
    TiledVae tiled(coder_of(role), grid, budget_, [&](const Graph& graph) {
      return runtime::memory_need(graph, device_, options_);
    });
    check_need(role, tiled.need());
    plan.tiled.emplace(std::pair(role, task.sizes), std::move(tiled));
  }
  return largest;
}

void Engine::plan(const Layout& layout) {
  if (plan_ && plan_->layout == layout) return;
  Plan plan{layout};
  std::size_t total = checked_need(step_task(layout));
  if (layout.caches) total = std::max(total, checked_need(cache_task(layout)));
  if (networks_.text) total += checked_need(text_task(layout));
  if (networks_.vae) {
    total += plan_vae(vae_encoder, layout.references, plan);
    total += plan_vae(vae_decoder, {layout.image}, plan);
  }
  plan.in_turn = !keep_loaded_ || total > budget_;
  // The contexts of another layout are not part of this plan.
  running_.clear();
  if (layout.references.empty()) unload(vae_encoder);
  plan_ = std::move(plan);
}

Context& Engine::load(const Task& task) {
  if (plan_.value().in_turn) unload_all_but(task.role);
  const auto known = running_.find(task.role);
  if (known != running_.end() && known->second.task == task) return known->second.context;
  running_.erase(task.role);
  return open(task, task.graph->at(task.sizes, task.form));
}

Context& Engine::open(const Task& task, const Executable& executable) {
  return running_.emplace(task.role, Running{task, executable.ports(), Context(executable)})
      .first->second.context;
}

void Engine::unload(Role role) {
  running_.erase(role);
  switch (role) {
    case text_encoder: return text_.unload();
    case vae_encoder: return encoder_.unload();
    case vae_decoder: return decoder_.unload();
    case denoiser: step_.unload(); return cache_.unload();
  }
}

void Engine::unload_all_but(std::optional<Role> kept) {
  for (const Role role : {text_encoder, vae_encoder, denoiser, vae_decoder}) {
    if (role != kept) unload(role);
  }
}

// ---- Stages ----

Buffer Engine::encode_text(const Prompts& prompts) {
  Context& context = load(text_task(plan_.value().layout));
  for (const auto& [name, values] : prompts) context.set(name, values);
  context.run();
  return context.buffer("prompt_embeds");
}

Array Engine::encode_references(const std::vector<Array>& images, const Reporter& reporter) {
  const Layout& layout = plan_.value().layout;
  Array all(DType::f32, {1, layout.reference_tokens(), networks_.denoiser.config().in_channels});
  std::byte* next = all.mutable_bytes().data();
  for (std::size_t i = 0; i < images.size(); ++i) {
    const Array tokens = run_vae(vae_encoder, images[i], layout.references[i], reporter);
    next = std::ranges::copy(tokens.bytes(), next).out;
  }
  return all;
}

void Engine::condition(const Buffer& text, const Array& references, float guidance) {
  const Layout& layout = plan_.value().layout;
  const Array strength({1}, std::vector{guidance});
  std::map<std::string, Buffer> buffers = {{"prompt_embeds", text}};
  if (layout.caches) {
    Context& context = load(cache_task(layout));
    context.set("references", references);
    context.set("guidance", strength);
    context.run();
    for (const Port& port : running_.at(denoiser).ports) {
      if (port.kind == PortKind::output) buffers[port.name] = context.buffer(port.name);
    }
  }
  Context& context = load(step_task(layout));
  for (const auto& [name, buffer] : buffers) context.bind(name, buffer);
  context.set("guidance", strength);
  if (!layout.caches && !layout.references.empty()) context.set("references", references);
}

void Engine::start(const Array& noise) { running(denoiser).set("latents", noise); }

void Engine::step(float sigma, float next_sigma) {
  Context& context = running(denoiser);
  context.set<float>("sigma", {&sigma, 1});
  context.set<float>("next_sigma", {&next_sigma, 1});
  run_checked(context, denoiser);
}

Array Engine::latents() {
  const Grid grid = plan_.value().layout.image;
  const Array latents = running(denoiser).read("latents");
  return latents.reshaped({grid.rows, grid.columns, latents.shape().back()});
}

Array Engine::decode(const Array& latents, const Reporter& reporter) {
  return run_vae(vae_decoder, latents, plan_.value().layout.image, reporter);
}

Array Engine::run_vae(Role role, const Array& input, Grid tokens, const Reporter& reporter) {
  const Task task = vae_task(role, tokens);
  const Progress progress{.task = role == vae_encoder ? "encoding a reference" : "decoding",
                          .unit = "tiles"};
  const Plan& plan = plan_.value();
  if (const auto tiled = plan.tiled.find({role, task.sizes}); tiled != plan.tiled.end()) {
    const auto load_alone = [&](const Graph& graph) -> Context& {
      unload_all_but();
      return open({role}, Executable(graph, device_, options_));
    };
    return tiled->second.run(
        input, load_alone, [&](Context& context) { run_checked(context, role); }, progress,
        reporter);
  }
  reporter.progress(progress);
  Context& context = load(task);
  context.set("input", input);
  run_checked(context, role);
  return context.read("output");
}

std::vector<KernelProfile> Engine::profile(Role role, int runs) {
  return running(role).profile(runs);
}

}  // namespace warploom::flux2
