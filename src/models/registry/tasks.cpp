#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "models/registry/registry.h"
#include "warploom/embedder.h"
#include "warploom/image_generator.h"
#include "warploom/segmenter.h"
#include "warploom/text_generator.h"
#include "warploom/transcriber.h"

namespace warploom {
namespace {

using registry::ModelKind;

struct TaskRow {
  Task task;
  std::string_view command, purpose;
  bool (*is_among)(const registry::Tasks& tasks);
};

template <auto opener>
bool is_set(const registry::Tasks& tasks) {
  return tasks.*opener != nullptr;
}

constexpr auto task_rows = std::to_array<TaskRow>({
    {Task::transcribe, "transcribe", "speech to text", is_set<&registry::Tasks::transcribe>},
    {Task::generate, "generate", "generating text", is_set<&registry::Tasks::generate>},
    {Task::imagine, "imagine", "making images", is_set<&registry::Tasks::imagine>},
    {Task::segment, "segment", "segmenting images", is_set<&registry::Tasks::segment>},
    {Task::embed, "embed", "embedding text", is_set<&registry::Tasks::embed>},
    {Task::rerank, "rerank", "reranking documents", is_set<&registry::Tasks::rerank>},
});

const TaskRow& row_of(Task task) { return *std::ranges::find(task_rows, task, &TaskRow::task); }

const ModelKind& usual_kind(Task task) {
  return *std::ranges::find_if(registry::model_kinds(), [&](const ModelKind& kind) {
    return kind.default_models.contains(task);
  });
}

std::vector<Task> tasks_of(const ModelKind& kind, const Checkpoint& checkpoint) {
  if (kind.task_of != nullptr) return {kind.task_of(checkpoint)};
  std::vector<Task> tasks;
  for (const TaskRow& row : task_rows) {
    if (row.is_among(kind.tasks)) tasks.push_back(row.task);
  }
  return tasks;
}

/// What nobody recognises goes to the usual kind, which knows best what it lacks.
const registry::Tasks& tasks_for(Task task, const Checkpoint& checkpoint) {
  const ModelKind* kind = registry::find_kind(checkpoint);
  if (kind == nullptr) return usual_kind(task).tasks;
  const std::vector<Task> tasks = tasks_of(*kind, checkpoint);
  if (std::ranges::count(tasks, task) != 0) return kind->tasks;
  const std::string type =
      checkpoint.optional_config("config.json").value_or(Config()).string("model_type", "");
  std::string hint;
  for (const Task other : tasks)
    hint += fmt::format("; `warploom {}` runs it", row_of(other).command);
  fail(ErrorKind::unsupported, "{}{} is not a model for {}, as {} is{}", checkpoint.name(),
       type.empty() ? "" : fmt::format(", of the model_type '{}',", type), row_of(task).purpose,
       default_model(task), hint);
}

}  // namespace

std::string_view to_string(Task task) {
  constexpr auto names = std::to_array<std::string_view>(
      {"transcribe", "generate", "imagine", "segment", "embed", "rerank"});
  return names.at(static_cast<std::size_t>(task));
}

std::vector<Task> tasks_of(const Checkpoint& checkpoint) {
  return tasks_of(registry::kind_of(checkpoint), checkpoint);
}

std::string_view default_model(Task task) { return usual_kind(task).default_models.at(task); }

std::string model_id(Task task, std::string_view name) {
  for (const ModelKind& kind : registry::model_kinds()) {
    if (kind.expand_name == nullptr || !row_of(task).is_among(kind.tasks)) continue;
    if (std::string id = kind.expand_name(name); id != name) return id;
  }
  return std::string(name);
}

std::shared_ptr<Transcriber> open_transcriber(const Checkpoint& checkpoint, const Device& device,
                                              const ModelOptions& options) {
  return tasks_for(Task::transcribe, checkpoint).transcribe(checkpoint, device, options);
}

std::shared_ptr<TextGenerator> open_text_generator(const Checkpoint& checkpoint,
                                                   const Device& device,
                                                   const ModelOptions& options) {
  return tasks_for(Task::generate, checkpoint).generate(checkpoint, device, options);
}

std::shared_ptr<ImageGenerator> open_image_generator(const Checkpoint& checkpoint,
                                                     const Device& device,
                                                     const ModelOptions& options) {
  return tasks_for(Task::imagine, checkpoint).imagine(checkpoint, device, options);
}

std::shared_ptr<Segmenter> open_segmenter(const Checkpoint& checkpoint, const Device& device,
                                          const ModelOptions& options) {
  try {
    return tasks_for(Task::segment, checkpoint).segment(checkpoint, device, options);
  } catch (const Error& error) {
    const std::string_view name = checkpoint.name();
    const bool is_unavailable =
        error.kind() == ErrorKind::network || error.kind() == ErrorKind::not_found;
    if (!is_unavailable || name.substr(0, name.find('@')) != default_model(Task::segment)) throw;
    fail(error.kind(), "{}. {}", error.what(), usual_kind(Task::segment).instead_of_default);
  }
}

std::shared_ptr<Embedder> open_embedder(const Checkpoint& checkpoint, const Device& device,
                                        const ModelOptions& options) {
  return tasks_for(Task::embed, checkpoint).embed(checkpoint, device, options);
}

std::shared_ptr<Reranker> open_reranker(const Checkpoint& checkpoint, const Device& device,
                                        const ModelOptions& options) {
  return tasks_for(Task::rerank, checkpoint).rerank(checkpoint, device, options);
}

}  // namespace warploom
