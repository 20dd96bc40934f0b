#include <fmt/format.h>

#include <charconv>
#include <random>

#include "base/fail.h"
#include "base/files.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/image_files.h"
#include "cli/image_size.h"
#include "cli/json_text.h"
#include "cli/outputs.h"
#include "warploom/image_generator.h"
#include "warploom/npy.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;

struct ImagineArguments {
  std::string prompt;
  std::string output;  ///< Empty for a name made from the seed.
  std::string size;
  std::vector<std::string> images;
  std::vector<std::string> loras;  ///< Each FILE or FILE:WEIGHT.
  std::string latents;
  std::string text_encoder;
  std::string vae;
  std::string variant;
  std::uint64_t memory_limit = 0;
  bool has_seed = false;
  bool overwrite = false;
  std::string format = "text";
  ImagineOptions options;
};
/// A file's own name may have a colon in it.
Lora parse_lora(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  if (colon == text.npos || path_exists(text)) return {text};
  Lora lora{text.substr(0, colon)};
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data() + colon + 1, last, lora.weight);
  if (error != std::errc() || end != last) reject("'{}' is not FILE or FILE:WEIGHT", text);
  return lora;
}

ImagineOptions read_options(const CommonArguments& common, const ImagineArguments& arguments,
                            Console& console) {
  ImagineOptions options = arguments.options;
  options.reporter = console.reporter();
  options.seed = arguments.has_seed ? common.seed : std::random_device()();
  if (!arguments.size.empty()) {
    const ImageSize size = parse_image_size(arguments.size);
    options.width = static_cast<int>(size.width);
    options.height = static_cast<int>(size.height);
  }
  for (const std::string& file : arguments.images) options.references.push_back(read_image(file));
  if (!arguments.latents.empty()) options.latents = read_npy(arguments.latents);
  return options;
}

ModelOptions model_options(const CommonArguments& common, const ImagineArguments& arguments,
                           Console& console) {
  ModelOptions options{
      .precision = parse_precision(common.precision),
      .reporter = console.reporter(),
      .variant = arguments.variant,
      .memory_limit = arguments.memory_limit,
      .keep_loaded = false,  // There is no second call to keep anything for.
  };
  if (!arguments.text_encoder.empty()) {
    options.text_encoder = open_checkpoint(arguments.text_encoder, common, console);
  }
  if (!arguments.vae.empty()) options.vae = Checkpoint(arguments.vae, console.reporter());
  for (const std::string& text : arguments.loras) options.loras.push_back(parse_lora(text));
  return options;
}

std::vector<fs::path> output_files(const std::string& output, const ImagineOptions& options) {
  std::vector<fs::path> files;
  for (int i = 0; i < options.count; ++i) {
    fs::path file = output.empty() ? fmt::format("image-{}.png", options.seed + i) : output;
    if (!output.empty() && options.count > 1) {
      file.replace_filename(
          fmt::format("{}-{}{}", file.stem().string(), i + 1, file.extension().string()));
    }
    files.push_back(file);
  }
  return files;
}

/// What it takes to make the picture again.
std::map<std::string, std::string> describe(const Picture& picture, const CommonArguments& common,
                                            const ImagineArguments& arguments) {
  std::map<std::string, std::string> text = {
      {"Software", "warploom " WARPLOOM_VERSION},
      {"prompt", arguments.prompt},
      {"negative_prompt", arguments.options.negative_prompt},
      {"seed", arguments.latents.empty() ? std::to_string(picture.seed) : ""},
      {"steps", std::to_string(picture.steps)},
      {"guidance", fmt::format("{}", picture.guidance)},
      {"model", common.model},
      {"variant", arguments.variant},
      {"text_encoder", arguments.text_encoder},
      {"vae", arguments.vae},
      {"quantize", common.quantize},
      {"latents", arguments.latents},
      {"loras", fmt::format("{}", fmt::join(arguments.loras, "\n"))},
      {"references", fmt::format("{}", fmt::join(arguments.images, "\n"))}};
  // A path need not be UTF-8, and a PNG's text must be.
  std::erase_if(text,
                [](const auto& item) { return item.second.empty() || !is_utf8(item.second); });
  return text;
}

int imagine(const CommonArguments& common, const ImagineArguments& arguments, Console& console) {
  const ImagineOptions options = read_options(common, arguments, console);
  const std::vector<fs::path> files = output_files(arguments.output, options);
  if (!files.front().has_extension()) {
    reject("the name {} must end in .png, .jpg or .webp", files.front().string());
  }
  parse_image_format(files.front().extension().string());  // Refuses others before any work.
  for (const fs::path& file : files) {
    prepare_output(file);
    // The same seed gives the same name, whatever the prompt.
    if (arguments.output.empty() && !arguments.overwrite) protect(file, "another name with -o");
  }

  const Device device = open_device(common, console);
  const auto model = open_image_generator(open_checkpoint(common.model, common, console), device,
                                          model_options(common, arguments, console));
  if (!arguments.has_seed && !options.latents) console.note(fmt::format("seed {}", options.seed));

  const std::vector<Picture> pictures = model->imagine(arguments.prompt, options);
  std::vector<std::string> names;
  for (std::size_t i = 0; i < files.size(); ++i) {
    ImageWriteOptions writing;
    if (parse_image_format(files[i].extension().string()) == ImageFormat::png) {
      writing.text = describe(pictures[i], common, arguments);
    }
    write_image(files[i], pictures[i].image, writing);
    names.push_back(files[i].string());
  }
  const Json report = {{"files", names}, {"seed", options.seed}};
  console.result(arguments.format == "json" ? json_text(report)
                                            : fmt::format("{}\n", fmt::join(names, "\n")));
  return exit_done;
}

void declare_parts(Flags& flags, ImagineArguments& arguments) {
  flags.group("The model's parts");
  flags.add("--text-encoder", arguments.text_encoder, "That part, or a pipeline with it")
      .takes("MODEL");
  flags.add("--vae", arguments.vae, "That part, or a pipeline with it").takes("MODEL");
  flags.add("--lora", arguments.loras, "A .safetensors file; repeatable").takes("FILE[:WEIGHT]");
  flags.add("--variant", arguments.variant, "Which klein it is, if its files do not say")
      .one_of({"distilled", "base", "kv"});
  flags.add("--memory-limit", arguments.memory_limit, "Of the device, such as 6GiB").in_bytes();
}

void declare(Flags& flags, CommonArguments& common, ImagineArguments& arguments) {
  ImagineOptions& options = arguments.options;
  const Flag prompt =
      flags.add("PROMPT", arguments.prompt, "What to show, or what to change").prompt().required();
  add_model_flag(flags, common, default_model(Task::imagine));
  flags.add("-o,--output", arguments.output, "PNG, JPEG or WebP; else image-SEED.png")
      .takes("FILE");
  flags.add_switch("--overwrite", arguments.overwrite, true, "Replaces an earlier image-SEED.png");
  flags.add("--size", arguments.size, "By default, the first reference's, or 1024x1024")
      .takes("WxH")
      .check(image_size_error);
  flags.add_list("--image", arguments.images, "Reference images", prompt, is_prompt).takes("REF");
  flags.add("--steps", options.steps, "By default, 4 if the model is distilled, or 50")
      .range(1, 10000);
  flags.add("--guidance", options.guidance, "For base models and dev; by default, 4")
      .range(0.0, 1000.0);
  flags.add("--negative-prompt", options.negative_prompt, "For base models").prompt();
  flags.add("-n,--count", options.count, "Images, from seeds that count up").range(1, 10000);
  flags.add("--latents", arguments.latents, "The noise to start from").takes("FILE.npy");
  flags.add("--format", arguments.format, "The form of the report").one_of({"text", "json"});
  declare_parts(flags, arguments);
  flags.finish_with([&] {
    arguments.has_seed = flags.given("--seed");
    return std::string();
  });
}

}  // namespace

Action imagine_command(Flags& flags) { return make_action(flags, declare, imagine); }

}  // namespace warploom::cli
