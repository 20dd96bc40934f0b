// Listening, and stopping.

#include "server/server.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <atomic>
#include <csignal>
#include <future>

#include "base/fail.h"
#include "server/connection.h"
#include "server/front.h"

namespace warploom::server {
namespace {

using namespace std::chrono_literals;

/// Beyond those of the queue: they refuse requests, and answer /health and /metrics.
constexpr int spare_threads = 32;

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

/// Returns the port.
int bind_port(httplib::Server& http, const std::string& host, int port) {
  int listener = -1;
  // The default options would let two servers share a port unawares.
  http.set_socket_options([&listener](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    listener = socket;
  });
  const int bound = port == 0                       ? http.bind_to_any_port(host)
                    : http.bind_to_port(host, port) ? port
                                                    : -1;
  http.set_socket_options({});
  // cpp-httplib's backlog of 5 would cost a burst of clients a second each.
  if (bound < 0 || listen(listener, SOMAXCONN) != 0) {
    fail(ErrorKind::network,
         "cannot listen on port {} of {}: it is taken or not allowed, or the address is not this "
         "machine's; try another --port or --host",
         port, host);
  }
  return bound;
}

void configure(httplib::Server& http, const Settings& settings) {
  http.new_task_queue = [&settings] {
    return new httplib::ThreadPool(settings.queue + spare_threads);
  };
  http.set_tcp_nodelay(true);
  http.set_read_timeout(30s);
  http.set_write_timeout(30s);
  http.set_payload_max_length(settings.max_body);
}

void serve(const Settings& settings) {
  const std::string host = settings.host == "localhost" ? "127.0.0.1" : settings.host;
  if (!is_loopback(host) && settings.api_key.empty()) {
    reject(
        "other machines could reach '{}', so it needs an API key; set WARPLOOM_API_KEY or give "
        "--api-key",
        host);
  }
  HttpServer http;
  configure(http, settings);
  const int port = bind_port(http, host, settings.port);
  Front front{settings, Service(settings.load_models(), settings.reporter),
              Admission(settings.queue)};
  add_handlers(http, front);

  catch_stop_signals();
  const bool is_v6 = host.find(':') != std::string::npos;
  settings.on_listening(fmt::format("http://{}:{}", is_v6 ? "[" + host + "]" : host, port));
  std::future<bool> listening =
      std::async(std::launch::async, [&] { return http.listen_after_bind(); });
  while (!stop_requested || !http.is_running()) {
    if (listening.wait_for(50ms) == std::future_status::timeout) continue;
    listening.get();
    fail(ErrorKind::network, "port {} of {} no longer accepts connections", port, host);
  }
  front.admission.close();
  http.stop();
  listening.get();
}

}  // namespace
}  // namespace warploom::server

void warploom_serve(const warploom::server::Settings& settings) {
  warploom::server::serve(settings);
}
