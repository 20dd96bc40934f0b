#pragma once

#include <deque>
#include <mutex>

#include "base/turns.h"
#include "server/metrics.h"
#include "server/request.h"
#include "server/server.h"

namespace warploom::server {

struct ServedModel : Model {
  explicit ServedModel(Model model) : Model(std::move(model)) {}

  /// For pipelines that do not batch: waits until the earlier requests are done with this one.
  std::unique_lock<Turns> take_turn(const Request& request);

  Turns turns;
};

/// What every route works with.
class Service {
 public:
  Service(std::vector<Model> models, Reporter log);

  /// The model that a request names, or the only one with the task if it names none. A name is only
  /// ever compared with those given at start-up.
  ServedModel& model_for(const Request& request, Task task);

  /// Makes a reply, and counts its work. Throws if the client has left meanwhile.
  Generation generate(const Request& request, GenerateOptions options,
                      const std::function<Generation(const GenerateOptions&)>& run);

  /// Adds to a metric of the request's model, and to its line of the log.
  void count(const Request& request, const std::string& work, double amount);

  /// With the present state of the models.
  std::string metrics_text();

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

/// `prefix` and then random digits.
std::string new_id(std::string_view prefix);

// The routes. The request outlives the events of their answers.
Answer complete_chat(Service& service, const Request& request);
Answer complete_text(Service& service, const Request& request);
Answer create_response(Service& service, const Request& request);
Answer create_message(Service& service, const Request& request);
Answer count_message_tokens(Service& service, const Request& request);
Answer create_embeddings(Service& service, const Request& request);
Answer rerank_documents(Service& service, const Request& request);
Answer transcribe_audio(Service& service, const Request& request);
Answer translate_audio(Service& service, const Request& request);
Answer generate_images(Service& service, const Request& request);
Answer edit_images(Service& service, const Request& request);
Answer segment_image(Service& service, const Request& request);

}  // namespace warploom::server
