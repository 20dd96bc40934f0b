#pragma once

#include "server/admission.h"
#include "server/http_server.h"
#include "server/service.h"
#include "server/workers.h"

namespace warploom::server {

/// What a server's handlers share. It must outlive them.
struct Front {
  Front(const Settings& settings, std::vector<Model> models)
      : settings(settings),
        service(std::move(models), settings.reporter),
        admission(settings.queue, settings.body_memory),
        workers(settings.queue) {}

  const Settings& settings;
  Service service;
  Admission admission;
  Workers workers;
};

/// Checks a request, reads it within the limits, and answers it by its route.
std::shared_ptr<Handler> make_handler(Front& front, std::shared_ptr<Exchange> exchange);

}  // namespace warploom::server
