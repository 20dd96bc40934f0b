// `warploom models`: the models in the hub's cache.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/byte_text.h"
#include "base/fail.h"
#include "base/files.h"
#include "cli/json_text.h"
#include "cli/transcribe.h"
#include "formats/hub/cached_models.h"
#include "formats/hub/settings.h"
#include "import/model_file.h"
#include "models/registry/registry.h"
#include "runtime/disk_cache.h"
#include "warploom/embedder.h"
#include "warploom/image_generator.h"
#include "warploom/segmenter.h"
#include "warploom/text_generator.h"

namespace warploom::cli {
namespace {

struct ModelsArguments {
  std::string action = "list";
  std::vector<std::string> models;
  std::string format = "text";
};

/// The cache is shared, so it has models that are not for Warploom.
std::vector<std::string_view> task_names_of(const formats::CachedModel& model) {
  std::vector<std::string_view> names;
  try {
    for (const Task task : tasks_of(Checkpoint(model.path.string())))
      names.push_back(to_string(task));
  } catch (const Error&) {
    return {};
  }
  return names;
}

void list(const ModelsArguments& arguments, Console& console) {
  const std::filesystem::path cache = formats::HubSettings::from_environment().cache;
  const std::vector<formats::CachedModel> models = formats::list_cached_models(cache);
  std::size_t width = 0;
  for (const formats::CachedModel& model : models) width = std::max(width, model.id.size());
  Json json = Json::array();
  std::string text;
  for (const formats::CachedModel& model : models) {
    const std::vector<std::string_view> tasks = task_names_of(model);
    json.push_back(
        {{"id", model.id}, {"revision", model.commit}, {"bytes", model.bytes}, {"tasks", tasks}});
    text += fmt::format("{:<{}}  {:.7}  {:>10}  {}\n", model.id, width, model.commit,
                        byte_text(model.bytes),
                        tasks.empty() ? "-" : fmt::to_string(fmt::join(tasks, ", ")));
  }
  if (models.empty()) console.note(fmt::format("there are no models in {}", cache.string()));
  console.result(arguments.format == "json" ? json_text(json, 2) : text);
}

/// Opening a model asks for just the files that it needs, and compiles nothing.
void pull(const std::string& model, Console& console) {
  const Reporter reporter = console.reporter();
  if (path_exists(model))
    reject("{} is a file or a folder here, so there is nothing to download", model);
  if (imports::names_graph_file(model)) {
    const GraphModel opened(model, reporter);
    return;
  }
  const Checkpoint checkpoint(model, reporter);
  const std::vector<Task> tasks = tasks_of(checkpoint);
  registry::read_model(checkpoint, /*with_weights=*/true);
  const Device cpu("cpu");
  const ModelOptions options{.reporter = reporter, .variant_per_call = true};
  for (const Task task : tasks) {
    switch (task) {
      case Task::transcribe:
        open_transcriber(checkpoint, cpu, options);
        open_detector("auto", reporter);
        break;
      case Task::generate:
        open_text_generator(checkpoint, cpu, options)->has_chat_template();
        if (const std::optional<Checkpoint> encoder = checkpoint.mmproj()) encoder->weights();
        break;
      case Task::imagine: open_image_generator(checkpoint, cpu, options); break;
      case Task::segment: open_segmenter(checkpoint, cpu, options); break;
      case Task::embed: open_embedder(checkpoint, cpu, options); break;
      case Task::rerank: open_reranker(checkpoint, cpu, options); break;
    }
  }
}

void remove(const std::string& model, const CommonArguments& common, Console& console) {
  const formats::Removal removal =
      formats::remove_cached_model(model, formats::HubSettings::from_environment().cache);
  const std::uint64_t prepared = runtime::drop_weights_of(removal.files, common.cache);
  console.note(
      fmt::format("removed {}: {}{}", model, byte_text(removal.bytes),
                  prepared > 0 ? ", and " + byte_text(prepared) + " of prepared weights" : ""));
}

int models(const CommonArguments& common, const ModelsArguments& arguments, Console& console) {
  if (arguments.action == "list") list(arguments, console);
  for (const std::string& model : arguments.models) {
    if (arguments.action == "rm") {
      remove(model, common, console);
    } else {
      pull(model, console);
      console.note(model + " is in the cache");
    }
  }
  return exit_done;
}

void declare(Flags& flags, CommonArguments& /*common*/, ModelsArguments& arguments) {
  keep_common_flags(flags, {"--cache-dir"});
  flags.add("ACTION", arguments.action, "The cache is the one that huggingface_hub uses")
      .one_of({"list", "pull", "rm"});
  flags.add("MODEL", arguments.models,
            "Hub ids, such as owner/repo, owner/repo:Q4_K_M or owner/repo@REVISION");
  flags.add("--format", arguments.format, "The form of the list").one_of({"text", "json"});
  flags.finish_with([&]() -> std::string {
    if (arguments.action == "list") return arguments.models.empty() ? "" : "list takes no MODEL";
    return arguments.models.empty() ? arguments.action + " needs a MODEL" : "";
  });
}

}  // namespace

Action models_command(Flags& flags) { return make_action(flags, declare, models); }

}  // namespace warploom::cli
