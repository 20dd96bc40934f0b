#include "cli/serve.h"

#include <dlfcn.h>

#include <algorithm>

#include "base/fail.h"
#include "base/files.h"
#include "cli/models.h"
#include "cli/transcribe.h"
#include "models/decoder/gguf.h"
#include "models/flux2/source.h"
#include "runtime/plugins.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;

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
                                                Precision precision,
                                                const ServeArguments& arguments,
                                                const Reporter& reporter) {
  if (flux2::is_flux2(checkpoint))
    return Flux2(checkpoint, device, {.precision = precision, .reporter = reporter});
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

}  // namespace

int serve(const CommonArguments& common, const ServeArguments& arguments, Console& console) {
  const std::vector<NamedModel> named = name_models(arguments.models);
  server::Settings settings = arguments.settings;
  settings.reporter = console.reporter();
  settings.on_listening = [&](const std::string& url) { console.result(url + "\n"); };
  settings.load_models = [&] {
    const Device device = open_device(common, console);
    std::vector<server::Model> models;
    for (const auto& [name, source] : named) {
      models.push_back(
          {name, open_pipeline(open_checkpoint(source, common, console), device,
                               parse_precision(common.precision), arguments, settings.reporter)});
      console.note(fmt::format("serving {}", name));
    }
    return models;
  };
  load_server()(settings);
  return exit_done;
}

}  // namespace warploom::cli
