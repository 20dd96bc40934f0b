#pragma once

#include "server/admission.h"
#include "server/service.h"

namespace httplib {
class Server;
}

namespace warploom::server {

/// What a server's handlers share. It must outlive them.
struct Front {
  const Settings& settings;
  Service service;
  Admission admission;
};

/// Has `http` check each request, read it within the limits, and answer it by its route.
void add_handlers(httplib::Server& http, Front& front);

}  // namespace warploom::server
