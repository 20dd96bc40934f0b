#include "cli/imagine.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <nlohmann/json.hpp>
#include <random>

#include "base/files.h"
#include "base/utf8.h"
#include "cli/image_size.h"
#include "warploom/npy.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;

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

Flux2Options model_options(const CommonArguments& common, const ImagineArguments& arguments,
                           Console& console) {
  Flux2Options options{.precision = parse_precision(common.precision),
                       .variant = arguments.variant,
                       .memory_limit = arguments.memory_limit,
                       .keep_loaded = false,  // There is no second call to keep anything for.
                       .reporter = console.reporter()};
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

/// Minutes of work must not end at a file that could never have been written.
void check_writable(const fs::path& file) {
  parse_image_format(file.extension().string());
  const fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  create_folder(folder);
  if (access(folder.c_str(), W_OK) != 0) fail_on_file("write", file, errno);
  if (std::error_code error; fs::is_directory(file, error)) fail_on_file("write", file, EISDIR);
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

}  // namespace

int imagine(const CommonArguments& common, const ImagineArguments& arguments, Console& console) {
  const ImagineOptions options = read_options(common, arguments, console);
  const std::vector<fs::path> files = output_files(arguments.output, options);
  for (const fs::path& file : files) check_writable(file);

  CommonArguments chosen = common;
  if (chosen.model.empty()) chosen.model = Flux2::default_model;
  const Device device = open_device(chosen, console);
  const Flux2 model(open_checkpoint(chosen.model, chosen, console), device,
                    model_options(chosen, arguments, console));
  if (!arguments.has_seed && !options.latents) console.note(fmt::format("seed {}", options.seed));

  const std::vector<Picture> pictures = model.imagine(arguments.prompt, options);
  std::vector<std::string> names;
  for (std::size_t i = 0; i < files.size(); ++i) {
    ImageWriteOptions writing;
    if (parse_image_format(files[i].extension().string()) == ImageFormat::png) {
      writing.text = describe(pictures[i], chosen, arguments);
    }
    write_image(files[i], pictures[i].image, writing);
    names.push_back(files[i].string());
  }
  const nlohmann::json report = {{"files", names}, {"seed", options.seed}};
  console.result(arguments.format == "json"
                     ? report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n"
                     : fmt::format("{}\n", fmt::join(names, "\n")));
  return exit_done;
}

}  // namespace warploom::cli
