#include <dlfcn.h>

#include <algorithm>

#include "base/fail.h"
#include "base/files.h"
#include "cli/models.h"
#include "cli/transcribe.h"
#include "models/decoder/gguf.h"
#include "models/flux2/source.h"
#include "runtime/plugins.h"
#include "server/server.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;

struct ServeArguments {
  std::vector<std::string> models;  ///< Each [NAME=]MODEL.
  server::Settings settings;
  int batch = 0;
  std::int64_t context = 0;
  bool reproducible = false;
  std::string vad = "auto";
  std::string text_encoder, vae;
};
struct NamedModel {
  std::string name, source;
};

/// A hub id is its own name. A path is known by its last part, as clients need not learn the rest.
NamedModel name_model(const std::string& text) {
  if (path_exists(text)) {
    const fs::path path = fs::absolute(text).lexically_normal();
    return {(path.has_filename() ? path : path.parent_path()).filename(), text};
  }
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos) return {text, text};
  if (equals == 0 || equals + 1 == text.size()) reject("'{}' is not MODEL or NAME=MODEL", text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

std::vector<NamedModel> name_models(const std::vector<std::string>& texts) {
  std::vector<NamedModel> models;
  for (const std::string& text : texts) {
    NamedModel model = name_model(text);
    if (std::ranges::count(models, model.name, &NamedModel::name) != 0) {
      reject("two models are named '{}'; give each as NAME=MODEL", model.name);
    }
    models.push_back(std::move(model));
  }
  return models;
}

decltype(server::Model::pipeline) open_pipeline(const Checkpoint& checkpoint, const Device& device,
                                                const CommonArguments& common,
                                                const ServeArguments& arguments, Console& console) {
  const Precision precision = parse_precision(common.precision);
  const Reporter reporter = console.reporter();
  if (flux2::is_flux2(checkpoint)) {
    Flux2Options options{.precision = precision, .reporter = reporter, .variant_per_call = true};
    if (!arguments.text_encoder.empty())
      options.text_encoder = open_checkpoint(arguments.text_encoder, common, console);
    if (!arguments.vae.empty()) options.vae = Checkpoint(arguments.vae, reporter);
    return Flux2(checkpoint, device, options);
  }
  const Config config = decoder::read_decoder_config(checkpoint);
  const auto& types = kind_of(config).model_types;
  if (types == whisper_kind().model_types) {
    return server::Transcriber{Whisper(checkpoint, device, {precision, arguments.batch}),
                               open_detector(arguments.vad, reporter)};
  }
  if (types == sam3_kind().model_types) return Sam3(checkpoint, device, {precision});
  // On a CPU, more rows would gain little and each takes the memory of a whole context.
  const int usual_batch = device.info().name == "cpu" ? 8 : 32;
  return Decoder(checkpoint, device,
                 {.precision = precision,
                  .context = arguments.context,
                  .reporter = reporter,
                  .batch = arguments.batch == 0 ? usual_batch : arguments.batch,
                  .reproducible = arguments.reproducible});
}

decltype(&warploom_serve) load_server() {
  const fs::path path = runtime::library_path().replace_filename("libwarploom-server.so");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "warploom_serve");
  if (entry == nullptr) fail(ErrorKind::not_found, "the server cannot be loaded: {}", dlerror());
  return reinterpret_cast<decltype(&warploom_serve)>(entry);
}

int serve(const CommonArguments& common, const ServeArguments& arguments, Console& console) {
  const std::vector<NamedModel> named = name_models(arguments.models);
  server::Settings settings = arguments.settings;
  settings.reporter = console.reporter();
  settings.on_listening = [&](const std::string& url) { console.result(url + "\n"); };
  settings.load_models = [&] {
    const Device device = open_device(common, console);
    std::vector<server::Model> models;
    for (const auto& [name, source] : named) {
      models.push_back({name, open_pipeline(open_checkpoint(source, common, console), device,
                                            common, arguments, console)});
      console.note(fmt::format("serving {}", name));
    }
    return models;
  };
  load_server()(settings);
  return exit_done;
}

void declare(Flags& flags, CommonArguments& /*common*/, ServeArguments& arguments) {
  server::Settings& settings = arguments.settings;
  flags.remove("--seed");
  flags.add("MODEL,--model", arguments.models, "Hub ids, folders or files, of any kind")
      .takes("[NAME=]MODEL")
      .required();
  flags.add("--host", settings.host, "The address to listen on").shows_default();
  flags.add("--port", settings.port, "0 takes a free one").range(0, 65535).shows_default();
  flags.add("--api-key", settings.api_key, "Needed unless --host is loopback")
      .from_variable("WARPLOOM_API_KEY");
  flags.add("--max-body", settings.max_body, "Of a request; by default, 32MiB").in_bytes();
  flags.add("--queue", settings.queue, "Requests that may run or wait at once")
      .range(1, 512)
      .shows_default();
  flags.add("--batch", arguments.batch, "Chats, or windows of audio, that run at once")
      .range(1, 1024);
  flags.add("--context", arguments.context, "Tokens for each chat; by default, 4096 or more")
      .range(2, most_tokens);
  flags.add_switch("--reproducible", arguments.reproducible, true,
                   "No chat shares a step or a cache");
  flags.add("--text-encoder", arguments.text_encoder, "For FLUX.2: that part, or a pipeline")
      .takes("MODEL");
  flags.add("--vae", arguments.vae, "For FLUX.2: that part, or a pipeline").takes("MODEL");
  add_detector_flag(flags, arguments.vad);
}

}  // namespace

Action serve_command(Flags& flags) { return make_action(flags, declare, serve); }

}  // namespace warploom::cli
