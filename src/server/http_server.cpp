#include "server/http_server.h"

#include <algorithm>

#include "base/fail.h"
#include "base/parse.h"

namespace warploom::server {
namespace {

using namespace std::chrono_literals;

constexpr auto watch_period = 50ms;
constexpr auto time_for_headers = 10s, time_at_stop = 5s;

/// A body, in either direction, may fall this far behind the least rate.
constexpr auto patience = 30s;
constexpr auto time_for_a_byte = 250us;

/// For 64 KiB of headers, the library's list of them, and those of the response.
constexpr std::size_t connection_memory = 72 << 10;

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Addresses resolve(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (error != 0) fail(ErrorKind::network, "cannot listen on '{}': {}", host, gai_strerror(error));
  return {found, freeaddrinfo};
}

}  // namespace

// The library owns the socket, and closes it when it next sees it.
void HttpServer::Connection::drop() {
  stage = Stage::dropped;
  hang_up(socket);
}

HttpServer::HttpServer(const std::string& host, int port, int max_connections,
                       MakeHandler make_handler)
    : make_handler_(std::move(make_handler)), most_connections_(connection_limit(max_connections)) {
  const MHD_NotifyConnectionCallback notify = [](void* self, MHD_Connection* key, void**,
                                                 MHD_ConnectionNotificationCode code) noexcept {
    auto& server = *static_cast<HttpServer*>(self);
    code == MHD_CONNECTION_NOTIFY_STARTED ? server.on_open(key) : server.on_close(key);
  };
  const MHD_RequestCompletedCallback end = [](void* self, MHD_Connection* key, void**,
                                              MHD_RequestTerminationCode) noexcept {
    static_cast<HttpServer*>(self)->on_request_end(key);
  };
  const MHD_AccessHandlerCallback handle = [](void* self, MHD_Connection* key, const char* path,
                                              const char* method, const char*, const char* body,
                                              std::size_t* size, void**) noexcept {
    try {
      return static_cast<HttpServer*>(self)->on_request(key, path, method,
                                                        {body, std::exchange(*size, 0)});
    } catch (const std::exception&) {
      return MHD_NO;  // Closes the connection.
    }
  };
  const Addresses addresses = resolve(host, port);
  for (const addrinfo* at = addresses.get(); at && !daemon_; at = at->ai_next) {
    const unsigned flags = Poller::daemon_flags() | MHD_ALLOW_SUSPEND_RESUME |
                           (at->ai_family == AF_INET6 ? MHD_USE_DUAL_STACK : MHD_NO_FLAG);
    // clang-format off
    daemon_ = MHD_start_daemon(flags, port, nullptr, nullptr, handle, this,
                               MHD_OPTION_SOCK_ADDR, at->ai_addr,
                               MHD_OPTION_NOTIFY_CONNECTION, notify, this,
                               MHD_OPTION_NOTIFY_COMPLETED, end, this,
                               MHD_OPTION_CONNECTION_LIMIT, most_connections_,
                               MHD_OPTION_CONNECTION_MEMORY_LIMIT, connection_memory,
                               MHD_OPTION_CONNECTION_TIMEOUT, unsigned{patience.count()},
                               MHD_OPTION_END);
    // clang-format on
  }
  if (daemon_ == nullptr) {
    fail(ErrorKind::network,
         "cannot listen on port {} of {}: it is taken or not allowed, or the address is not this "
         "machine's; try another --port or --host",
         port, host);
  }
}

HttpServer::~HttpServer() { MHD_stop_daemon(daemon_); }

int HttpServer::port() const {
  return MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port;
}

void HttpServer::serve_some() {
  MHD_UNSIGNED_LONG_LONG due = watch_period.count();
  MHD_get_timeout(daemon_, &due);
  due = std::min<MHD_UNSIGNED_LONG_LONG>(due, watch_period.count());
  if (!poller_.run(daemon_, std::chrono::milliseconds(due))) {
    fail(ErrorKind::network, "port {} no longer accepts connections", port());
  }
  const Clock::time_point now = Clock::now();
  if (now < next_watch_) return;
  next_watch_ = now + watch_period;
  for (auto& [key, connection] : connections_) watch(connection, now);
}

void HttpServer::watch(Connection& connection, Clock::time_point now) const {
  if (connection.stage == Connection::Stage::working) {
    if (const std::optional<std::size_t> size = connection.exchange->final_size()) {
      connection.stage = Connection::Stage::sending;
      connection.deadline = now + patience + static_cast<std::int64_t>(*size) * time_for_a_byte;
    } else if (has_hung_up(connection.socket)) {
      // The library does not watch a connection that is suspended.
      connection.exchange->client_left_ = true;
    }
  }
  if (!connection.awaits_client()) return;
  if (is_hurried_) connection.deadline = std::min(connection.deadline, now + time_at_stop);
  if (now >= connection.deadline) connection.drop();
}

void HttpServer::on_open(MHD_Connection* key) {
  if (connections_.size() + 1 >= most_connections_) {
    // Clients that dawdle must not keep the next one out.
    const auto latest = [](const auto& entry) {
      return entry.second.awaits_client() ? entry.second.deadline : Clock::time_point::max();
    };
    const auto first = std::ranges::min_element(connections_, {}, latest);
    if (first != connections_.end() && first->second.awaits_client()) first->second.drop();
  }
  connections_[key] = {
      .socket = MHD_get_connection_info(key, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
      .deadline = Clock::now() + time_for_headers};
}

void HttpServer::on_close(MHD_Connection* key) {
  const auto node = connections_.extract(key);
  if (node && node.mapped().exchange) node.mapped().exchange->client_left_ = true;
}

// The connection then waits for its next request, unless the library closes it.
void HttpServer::on_request_end(MHD_Connection* key) {
  const auto found = connections_.find(key);
  if (found == connections_.end()) return;
  Connection& connection = found->second;
  if (connection.exchange) connection.exchange->client_left_ = true;
  if (connection.stage == Connection::Stage::dropped) return;
  connection = {.socket = connection.socket, .deadline = Clock::now() + patience};
}

// This is called for the headers, for each piece of the body, at its end, and after a suspension.
MHD_Result HttpServer::on_request(MHD_Connection* key, const char* path, const char* method,
                                  std::string_view body) {
  Connection& connection = connections_.at(key);
  if (connection.stage == Connection::Stage::dropped) return MHD_NO;
  const Clock::time_point now = Clock::now();
  if (!connection.exchange) {
    connection.deadline = now + patience;
    connection.exchange = std::make_shared<Exchange>(key, poller_, method, path);
    const bool asks =
        to_lower(connection.exchange->header("Expect").value_or("")) == "100-continue";
    connection.handler = make_handler_(connection.exchange);
    // A client that does not ask before it sends might never read a refusal that came so early.
    return asks && connection.exchange->has_response() ? connection.exchange->send() : MHD_YES;
  }
  if (!body.empty()) {
    if (connection.handler->on_body(body) && !is_hurried_) {
      connection.deadline = std::min<Clock::time_point>(
          connection.deadline + std::ssize(body) * time_for_a_byte, now + patience);
    }
    return MHD_YES;
  }
  if (connection.stage == Connection::Stage::receiving) {
    connection.stage = Connection::Stage::working;
    connection.handler->on_end();
  }
  return connection.exchange->send();
}

}  // namespace warploom::server
