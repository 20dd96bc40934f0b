// Listening, and stopping.

#include "server/server.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <atomic>
#include <csignal>

#include "base/fail.h"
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

/// By its spelling alone: a name could resolve to anything.
bool is_loopback(const std::string& address) {
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, address.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == 127;
  return inet_pton(AF_INET6, address.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6);
}

void serve(const Settings& settings) {
  const std::string host = settings.host == "localhost" ? "127.0.0.1" : settings.host;
  if (!is_loopback(host) && settings.api_key.empty()) {
    reject(
        "other machines could reach '{}', so it needs an API key; set WARPLOOM_API_KEY or give "
        "--api-key",
        host);
  }
  std::unique_ptr<Front> front;
  HttpServer http(host, settings.port, [&front](std::shared_ptr<Exchange> exchange) {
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
