#include "warploom/flux2.h"

#include <mutex>

#include "base/fail.h"
#include "base/files.h"
#include "formats/packing.h"
#include "models/decoder/gguf.h"
#include "models/flux2/lora.h"
#include "models/flux2/prompts.h"
#include "models/flux2/request.h"
#include "models/flux2/source.h"

namespace warploom {
namespace flux2 {
namespace {

/// Where each part comes from. Finding that out fetches no folder's weights, so a model that is
/// wrong or incomplete is refused before them.
struct Sources {
  Sources(const Checkpoint& checkpoint, const Flux2Options& options)
      : model(checked(checkpoint)),
        text(find(options.text_encoder, text_part, "--text-encoder")),
        vae(find(options.vae, vae_part, "--vae")),
        tokenizer(find_tokenizer(options)) {
    if (is_one_file(text)) return;
    // Its weights come last.
    const std::string packing = formats::read_packing(text_encoder_config(text)).refusal;
    if (!packing.empty() && !path_exists(text.name())) throw Error(ErrorKind::unsupported, packing);
  }

  static Checkpoint checked(const Checkpoint& checkpoint) {
    if (is_flux2(checkpoint)) return checkpoint;
    // Where there is nothing at all, the checkpoint knows best why.
    if (!checkpoint.optional_file("config.json") && !is_one_file(checkpoint)) {
      try {
        checkpoint.file("model_index.json");
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::not_found) throw;
        fail(error.kind(), "{}; if it is published as one file, add /FILE.safetensors to its name",
             error.what());
      }
    }
    fail(ErrorKind::unsupported, "{} is not a FLUX.2 model, such as {}", checkpoint.name(),
         Flux2::default_model);
  }

  Checkpoint find(const std::optional<Checkpoint>& given, std::string_view part,
                  std::string_view flag) const {
    if (given) return narrowed(*given, part);
    if (const std::optional<Checkpoint> folder = pipeline_folder(model, part)) return *folder;
    fail(ErrorKind::not_found,
         "{} comes without its {}; give {} with that part, or with a pipeline that has it, such as "
         "{} for klein 4B",
         model.name(), part, flag, Flux2::default_model);
  }

  Checkpoint find_tokenizer(const Flux2Options& options) const {
    const Checkpoint origin = options.text_encoder.value_or(model);
    if (const auto folder = pipeline_folder(origin, "tokenizer")) return *folder;
    const bool has_own =
        text.gguf() || text.optional_file("tokenizer.json") || text.optional_file("vocab.json");
    if (has_own) return text;
    if (const auto folder = tokenizer_beside(text)) return *folder;
    if (const auto folder = pipeline_folder(model, "tokenizer")) return *folder;
    if (family_of(text_encoder_config(text)) != TextFamily::qwen) return text;
    options.reporter.warn(fmt::format("{} has no tokenizer.json beside it, so that of {} is used",
                                      text.name(), Flux2::default_model));
    return Checkpoint(std::string(Flux2::default_model), options.reporter).part("tokenizer");
  }

  /// A pipeline keeps the tokenizer in a folder next to the text encoder's.
  static std::optional<Checkpoint> tokenizer_beside(const Checkpoint& encoder) {
    const std::filesystem::path own = encoder.name();
    const std::filesystem::path pipeline = (is_one_file(encoder) ? own.parent_path() : own) / "..";
    if (!path_exists(pipeline / "model_index.json")) return std::nullopt;
    return pipeline_folder(Checkpoint(pipeline.string()), "tokenizer");
  }

  Checkpoint model, text, vae, tokenizer;
};

Denoiser load_denoiser(const Checkpoint& model, const Flux2Options& options) {
  const Part part = open_denoiser(model);
  const DenoiserConfig config(part.config);
  Weights weights = part.weights;
  for (const Lora& lora : options.loras) {
    weights = with_lora(weights, config, lora.file, lora.weight, options.reporter);
  }
  return {config, weights};
}

Networks load_networks(const Sources& sources, const Flux2Options& options) {
  const Denoiser denoiser = load_denoiser(sources.model, options);
  const Part vae = open_vae(sources.vae);
  const decoder::DecoderSource text =
      sources.text.gguf()
          ? decoder::open_decoder_source(sources.text)
          : decoder::DecoderSource{text_encoder_config(sources.text), sources.text.weights()};
  return {TextEncoder(text.config, text.weights), denoiser,
          Vae(VaeConfig(vae.config), vae.weights)};
}

Schedule schedule_of(const Checkpoint& model) {
  const std::optional<Checkpoint> folder = pipeline_folder(model, "scheduler");
  return folder ? Schedule(folder->config("scheduler_config.json")) : Schedule();
}

Recipe recipe_named(std::string_view variant, const DenoiserConfig& config,
                    const Reporter& reporter) {
  const Recipe recipe(variant, config);
  if (config.embeds_guidance) {
    reporter.warn("the variants are klein's, so a model like dev ignores them");
  }
  return recipe;
}

[[noreturn]] void ask_for_variant(std::string_view model, std::string_view setting) {
  reject(
      "the files of {} do not say which klein it is, and the weights of all look alike; give {} "
      "distilled (4 steps), base (50 steps, with guidance) or kv",
      model, setting);
}

/// Nothing if that is left to each call.
std::optional<Recipe> recipe_of(const Checkpoint& model, const Flux2Options& options) {
  const DenoiserConfig config(denoiser_config(model));
  if (!options.variant.empty()) return recipe_named(options.variant, config, options.reporter);
  if (config.embeds_guidance) return Recipe("distilled", config);
  if (const std::string_view variant = variant_of(model); !variant.empty())
    return Recipe(variant, config);
  if (!options.variant_per_call) ask_for_variant(model.name(), "--variant");
  return std::nullopt;
}

}  // namespace
}  // namespace flux2

struct Flux2::State {
  State(const flux2::Sources& sources, const Device& device, const Flux2Options& options)
      : schedule(flux2::schedule_of(sources.model)),
        lay_out(sources.tokenizer, flux2::family_of(flux2::text_encoder_config(sources.text))),
        recipe(flux2::recipe_of(sources.model, options)),
        engine(flux2::load_networks(sources, options), device,
               {options.precision, options.memory_limit, options.keep_loaded}) {}

  flux2::Recipe recipe_for(const ImagineOptions& options) const {
    if (!options.variant.empty()) {
      return flux2::recipe_named(options.variant, engine.networks().denoiser.config(),
                                 options.reporter);
    }
    if (!recipe) flux2::ask_for_variant("this model", "the 'variant'");
    return *recipe;
  }

  flux2::Schedule schedule;
  flux2::PromptLayout lay_out;
  std::optional<flux2::Recipe> recipe;
  flux2::Engine engine;

  /// One image fills a device, and the memory is planned for one.
  std::mutex turn;
};

Flux2::Flux2(const Checkpoint& checkpoint, const Device& device, const Flux2Options& options)
    : state_(std::make_shared<State>(flux2::Sources(checkpoint, options), device, options)) {}

std::vector<Picture> Flux2::imagine(std::string_view prompt, const ImagineOptions& options) const {
  State& s = *state_;
  flux2::Request request(options, s.recipe_for(options), s.schedule,
                         s.engine.networks().vae.value().config());
  std::vector<std::string> prompts = {std::string(prompt)};
  if (request.job.layout.contrasts) prompts.push_back(options.negative_prompt);
  request.job.prompts = s.lay_out(prompts, options.reporter);

  const std::scoped_lock lock(s.turn);
  std::vector<Picture> pictures;
  for (const Array& pixels : s.engine.run(request.job, options.reporter)) {
    pictures.push_back(
        {request.finish(pixels), options.seed + pictures.size(), request.steps, request.guidance});
  }
  return pictures;
}

}  // namespace warploom
