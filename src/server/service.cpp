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

std::unique_lock<Turns> ServedModel::take_turn(const Request& request) {
  auto lock = turns.take(std::chrono::milliseconds(100), [&] { request.throw_if_client_left(); });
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
    request.record().model = model.name;
    if (suits(model)) return model;
  }
  refuse("model", names.empty()
                      ? "cannot be served: there is no model for this route"
                      : fmt::format("must be, for this route, one of: {}", fmt::join(names, ", ")));
}

void Service::count(const Request& request, const std::string& work, double amount) {
  metrics.count(work + "_total", {{"model", request.record().model}}, amount);
  request.record().work[work] += amount;
}

Generation Service::generate(const Request& request, GenerateOptions options,
                             const std::function<Generation(const GenerateOptions&)>& run) {
  const Record& record = request.record();
  // A later choice has waited for the earlier ones, which is not the model's delay.
  Clock::time_point last = record.work.empty() ? record.start : Clock::now();
  bool is_first = true;
  options.cancelled = [&] {
    record.keep_alive();
    return record.client_left();
  };
  options.on_token = [&, listener = std::move(options.on_token)](TokenId token,
                                                                 const TokenLogprobs& place) {
    metrics.add_time(std::exchange(is_first, false) ? "time_to_first_token_seconds"
                                                    : "time_between_tokens_seconds",
                     {{"model", record.model}}, seconds_since(std::exchange(last, Clock::now())));
    if (listener) listener(token, place);
  };
  Generation result = run(options);
  count(request, "prompt_tokens", std::ssize(result.prompt_tokens));
  count(request, "cached_tokens", static_cast<double>(result.reused_tokens));
  count(request, "generated_tokens", std::ssize(result.tokens));
  if (result.finish == FinishReason::cancelled) request.throw_if_client_left();
  return result;
}

std::string Service::metrics_text() {
  for (const Model& model : models_) {
    if (!model.text_generator) continue;
    const GeneratorLoad load = model.text_generator->load();
    for (const auto& [name, value] : {std::pair("chats_running", load.running),
                                      {"chats_waiting", load.waiting},
                                      {"preemptions_total", load.preemptions},
                                      {"cache_pages_used", load.used_pages},
                                      {"cache_pages_idle", load.idle_pages},
                                      {"cache_pages_free", load.free_pages}}) {
      metrics.set(name, {{"model", model.name}}, static_cast<double>(value));
    }
  }
  return metrics.text();
}

Json Service::describe(const Model& model) const {
  Json tasks = Json::array();
  for (const Task task : model.tasks) tasks.push_back(to_string(task));
  return {{"id", model.name},
          {"object", "model"},
          {"created", started_},
          {"owned_by", "warploom"},
          {"tasks", tasks}};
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
