#include <algorithm>

#include "base/fail.h"
#include "base/files.h"
#include "base/shared_library.h"
#include "cli/token_loop_flags.h"
#include "cli/transcribe.h"
#include "cli/warm_up.h"
#include "server/server.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;

struct ServeArguments {
  std::vector<std::string> models;  ///< Each [NAME=]MODEL.
  server::Settings settings;
  int batch = 0;
  std::int64_t context = 0;
  bool reproducible = false, warms_up = true, truncates = false;
  TokenLoopArguments token_loop;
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
    return {(path.has_filename() ? path : path.parent_path()).filename().string(), text};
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

ModelOptions options_for(Task task, const CommonArguments& common, const ServeArguments& arguments,
                         Console& console) {
  ModelOptions options{.precision = parse_precision(common.precision),
                       .reporter = console.reporter(),
                       .batch = arguments.batch,
                       .context = arguments.context,
                       .reproducible = arguments.reproducible,
                       .variant_per_call = true};
  if (task == Task::embed || task == Task::rerank) options.context = 0;  // That is for chats.
  if (task == Task::generate)
    options.token_loop = token_loop_options(arguments.token_loop, common, console);
  if (task != Task::imagine) return options;
  if (!arguments.text_encoder.empty())
    options.text_encoder = open_checkpoint(arguments.text_encoder, common, console);
  if (!arguments.vae.empty()) options.vae = Checkpoint(arguments.vae, options.reporter);
  return options;
}

server::Model open_model(const NamedModel& named, const Device& device,
                         const CommonArguments& common, const ServeArguments& arguments,
                         Console& console) {
  const Checkpoint checkpoint = open_checkpoint(named.source, common, console);
  const std::vector<Task> tasks = tasks_of(checkpoint);
  if (tasks.empty()) reject("{} has no task that could be served", named.source);
  server::Model model{named.name};
  for (const Task task : tasks) {
    const ModelOptions options = options_for(task, common, arguments, console);
    switch (task) {
      case Task::transcribe:
        model.transcriber = open_transcriber(checkpoint, device, options);
        model.voice = open_detector(arguments.vad, options.reporter);
        break;
      case Task::generate:
        model.text_generator = open_text_generator(checkpoint, device, options);
        break;
      case Task::imagine:
        model.image_generator = open_image_generator(checkpoint, device, options);
        break;
      case Task::segment: model.segmenter = open_segmenter(checkpoint, device, options); break;
      case Task::embed: model.embedder = open_embedder(checkpoint, device, options); break;
      case Task::rerank: model.reranker = open_reranker(checkpoint, device, options); break;
    }
  }
  model.tasks = tasks;
  model.truncates = arguments.truncates;
  return model;
}

decltype(&warploom_serve) load_server() {
  const SharedLibrary library(plugin_path("server"));
  if (!library) fail(ErrorKind::not_found, "the server cannot be loaded: {}", library.problem());
  return library.find<decltype(warploom_serve)>("warploom_serve");
}

int serve(const CommonArguments& common, const ServeArguments& arguments, Console& console) {
  const std::vector<NamedModel> named = name_models(arguments.models);
  server::Settings settings = arguments.settings;
  settings.reporter = console.reporter();
  settings.on_listening = [&](const std::string& url) { console.result(url + "\n"); };
  settings.on_request = [&](const std::string& line) { console.note(line); };
  settings.load_models = [&] {
    const Device device = open_device(common, console);
    std::vector<server::Model> models;
    models.reserve(named.size());
    for (const NamedModel& each : named) {
      models.push_back(open_model(each, device, common, arguments, console));
    }
    // After all have opened, so that a mistake in one is soon told.
    for (const server::Model& model : models) {
      try {
        const int chats = arguments.reproducible ? 1 : arguments.batch;
        if (arguments.warms_up) warm_up(model, device, chats, settings.reporter);
      } catch (const Error& error) {
        console.warn(fmt::format("{} could not be warmed up: {}", model.name, error.what()));
      }
      console.note(fmt::format("serving {}", model.name));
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
  flags.add("--allow-origin", settings.origins, "A web page there may use the server; repeatable")
      .takes("URL");
  flags.add("--max-body", settings.max_body, "Of a request; by default, 256MiB").in_bytes();
  flags.add("--body-memory", settings.body_memory, "For all bodies together; by default, 1GiB")
      .in_bytes();
  flags.add("--queue", settings.queue, "Requests that may run or wait at once")
      .range(1, 4096)
      .shows_default();
  flags.add("--max-connections", settings.max_connections, "Past these, idle ones are closed")
      .range(2, 1 << 20)
      .shows_default();
  flags.add_switch("--no-warm-up", arguments.warms_up, false,
                   "Leaves compiling to the first requests");
  flags.add("--batch", arguments.batch, "Chats, or windows of audio, that run at once")
      .range(1, 1024);
  flags
      .add("--context", arguments.context,
           "The most tokens in a chat; by default, the model's limit")
      .range(2, most_tokens);
  flags.add_switch("--reproducible", arguments.reproducible, true,
                   "No chat shares a step or a cache");
  flags.add_switch("--truncate", arguments.truncates, true,
                   "Cuts a text that is too long to embed or rerank");
  flags.add("--text-encoder", arguments.text_encoder, "For images: that part, or a pipeline")
      .takes("MODEL");
  flags.add("--vae", arguments.vae, "For images: that part, or a pipeline").takes("MODEL");
  add_detector_flag(flags, arguments.vad);
  add_token_loop_flags(flags, arguments.token_loop);
}

}  // namespace

Action serve_command(Flags& flags) { return make_action(flags, declare, serve); }

}  // namespace warploom::cli
