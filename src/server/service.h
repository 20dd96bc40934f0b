#pragma once

#include <deque>
#include <mutex>

#include "server/metrics.h"
#include "server/request.h"
#include "server/server.h"

namespace warploom::server {

struct ServedModel : Model {
  explicit ServedModel(Model model) : Model(std::move(model)) {}

  /// For pipelines that do not batch: waits until no other request uses this one.
  std::unique_lock<std::timed_mutex> take_turn(const Request& request);

  std::timed_mutex turn;
};

/// What every route works with.
class Service {
 public:
  Service(std::vector<Model> models, Reporter log);

  /// The model that a request names, or the only one with the task if it names none. A name is only
  /// ever compared with those given at start-up.
  ServedModel& model_for(const Request& request, Task task);

  Answer list_models() const;
  Answer describe_model(const std::string& name) const;

  Metrics metrics;
  const Reporter log;

 private:
  std::size_t index_of(const std::string& name) const;
  Json describe(const Model& model) const;

  std::deque<ServedModel> models_;
  std::int64_t started_;
};

std::int64_t unix_time();

// The routes. The request outlives the events of their answers.
Answer complete_chat(Service& service, const Request& request);
Answer complete_text(Service& service, const Request& request);
Answer transcribe_audio(Service& service, const Request& request);
Answer translate_audio(Service& service, const Request& request);
Answer generate_images(Service& service, const Request& request);
Answer edit_images(Service& service, const Request& request);
Answer segment_image(Service& service, const Request& request);

}  // namespace warploom::server
