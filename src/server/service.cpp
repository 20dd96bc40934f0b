#include "server/service.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <random>

namespace warploom::server {

std::int64_t unix_time() { return std::time(nullptr); }

std::string new_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

std::unique_lock<std::timed_mutex> ServedModel::take_turn(const Request& request) {
  std::unique_lock lock(turn, std::defer_lock);
  while (!lock.try_lock_for(std::chrono::milliseconds(100))) request.throw_if_client_left();
  request.throw_if_client_left();
  return lock;
}

Service::Service(std::vector<Model> models, Reporter log)
    : log(std::move(log)), started_(unix_time()) {
  for (Model& model : models) models_.emplace_back(std::move(model));
}

std::size_t Service::index_of(const std::string& name) const {
  std::vector<std::string_view> names;
  for (const Model& model : models_) {
    if (model.name == name) return names.size();
    names.push_back(model.name);
  }
  throw ApiError(404,
                 fmt::format("the model '{}' is not served here; these are: {}",
                             name.substr(0, 200), fmt::join(names, ", ")),
                 "model_not_found", "model");
}

ServedModel& Service::model_for(const Request& request, Task task) {
  const auto suits = [&](const Model& model) { return std::ranges::count(model.tasks, task) > 0; };
  std::vector<std::string> names;
  for (const Model& model : models_) {
    if (suits(model)) names.push_back(model.name);
  }
  const std::optional<std::string> name = request.text("model");
  if (name || names.size() == 1) {
    ServedModel& model = models_[index_of(name ? *name : names.front())];
    if (suits(model)) return model;
  }
  refuse("model", names.empty()
                      ? "cannot be served: there is no model for this route"
                      : fmt::format("must be, for this route, one of: {}", fmt::join(names, ", ")));
}

Generation Service::generate(const Model& model, const Request& request, GenerateOptions options,
                             const std::function<Generation(const GenerateOptions&)>& run) {
  options.cancelled = [&request] { return request.client_left(); };
  Generation result = run(options);
  using enum Metrics::Work;
  metrics.add_work(prompt_tokens, model.name, std::ssize(result.prompt_tokens));
  metrics.add_work(cached_tokens, model.name, static_cast<double>(result.reused_tokens));
  metrics.add_work(generated_tokens, model.name, std::ssize(result.tokens));
  if (result.finish == FinishReason::cancelled) request.throw_if_client_left();
  return result;
}

Json Service::describe(const Model& model) const {
  return {{"id", model.name}, {"object", "model"}, {"created", started_}, {"owned_by", "warploom"}};
}

Answer Service::list_models() const {
  Json data = Json::array();
  for (const Model& model : models_) data.push_back(describe(model));
  return {to_text({{"object", "list"}, {"data", data}})};
}

Answer Service::describe_model(const std::string& name) const {
  return {to_text(describe(models_[index_of(name)]))};
}

}  // namespace warploom::server
