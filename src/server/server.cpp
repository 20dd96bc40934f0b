// Listening, and stopping.

#include "server/server.h"

#include <fmt/format.h>

#include "base/fail.h"
#include "base/interrupt.h"
#include "server/access.h"
#include "server/front.h"

namespace warploom::server {
namespace {

void serve(Settings settings) {
  for (std::string& origin : settings.origins) origin = normalise_origin(origin);
  if (settings.body_memory == 0)
    settings.body_memory = std::max<std::uint64_t>(settings.max_body, 1 << 30);
  settings.max_body = std::min(settings.max_body, settings.body_memory);
  const std::string host = settings.host == "localhost" ? "127.0.0.1" : settings.host;
  if (!is_loopback(host) && settings.api_key.empty()) {
    reject(
        "other machines could reach '{}', so it needs an API key; set WARPLOOM_API_KEY or give "
        "--api-key",
        host);
  }
  std::unique_ptr<Front> front;
  HttpServer http(host, settings.port, settings.max_connections,
                  [&front](std::shared_ptr<Exchange> exchange) {
                    return make_handler(*front, std::move(exchange));
                  });
  front = std::make_unique<Front>(settings, settings.load_models());

  const Interrupt interrupt(true);
  const bool is_v6 = host.find(':') != std::string::npos;
  settings.on_listening(fmt::format("http://{}:{}", is_v6 ? "[" + host + "]" : host, http.port()));
  while (!Interrupt::pressed()) http.serve_some();
  front->admission.close();
  http.hurry();
  while (!front->admission.is_drained()) http.serve_some();
}

}  // namespace
}  // namespace warploom::server

void warploom_serve(const warploom::server::Settings& settings) {
  warploom::server::serve(settings);
}
