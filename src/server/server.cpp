// Listening, and stopping.

#include "server/server.h"

#include <fmt/format.h>

#include <atomic>
#include <csignal>

#include "base/fail.h"
#include "server/access.h"
#include "server/front.h"

namespace warploom::server {
namespace {

// A signal handler can reach nothing but a global.
std::atomic<bool> stop_requested = false;

/// A second signal ends the process at once.
void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = [](int) { stop_requested = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGTERM, SIGINT}) sigaction(signal, &action, nullptr);
}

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

  catch_stop_signals();
  const bool is_v6 = host.find(':') != std::string::npos;
  settings.on_listening(fmt::format("http://{}:{}", is_v6 ? "[" + host + "]" : host, http.port()));
  while (!stop_requested) http.serve_some();
  front->admission.close();
  http.hurry();
  while (!front->admission.is_drained()) http.serve_some();
}

}  // namespace
}  // namespace warploom::server

void warploom_serve(const warploom::server::Settings& settings) {
  warploom::server::serve(settings);
}
