#pragma once

#include <httplib.h>

#include <deque>
#include <mutex>
#include <thread>

#include "base/fail.h"

namespace warploom::test {

using httplib::Request;
using httplib::Response;
using Handler = std::function<void(const Request&, Response&)>;

/// Serves on a free loopback port, and records what it is asked.
class MockServer {
 public:
  explicit MockServer(Handler usual) : usual_(std::move(usual)) {
    server_.Get(".*", [this](const Request& request, Response& response) {
      next_handler(request)(request, response);
    });
    server_.set_keep_alive_max_count(1);
    port_ = server_.bind_to_any_port("127.0.0.1");
    if (port_ < 0) fail(ErrorKind::io, "cannot listen on the loopback interface");
    thread_ = std::thread([this] { server_.listen_after_bind(); });
    while (!server_.is_running()) std::this_thread::yield();
  }
  ~MockServer() { stop(); }

  void stop() {
    server_.stop();
    if (thread_.joinable()) thread_.join();
  }

  std::string url() const { return fmt::format("http://127.0.0.1:{}", port_); }

  /// Answers the next requests in place of the usual handler.
  void answer(const Handler& handler, int times = 1) {
    const std::scoped_lock lock(mutex_);
    script_.insert(script_.end(), times, handler);
  }

  /// One header of each request so far.
  std::vector<std::string> seen(const char* header) {
    const std::scoped_lock lock(mutex_);
    std::vector<std::string> values;
    values.reserve(requests_.size());
    for (const Request& request : requests_) values.push_back(request.get_header_value(header));
    return values;
  }

 private:
  Handler next_handler(const Request& request) {
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request);
    if (script_.empty()) return usual_;
    Handler handler = std::move(script_.front());
    script_.pop_front();
    return handler;
  }

  Handler usual_;
  std::mutex mutex_;
  std::deque<Handler> script_;
  std::vector<Request> requests_;
  httplib::Server server_;
  int port_ = 0;
  std::thread thread_;
};

inline Handler status(int code, const httplib::Headers& headers = {}) {
  return [=](const Request&, Response& response) {
    response.status = code;
    response.headers.insert(headers.begin(), headers.end());
  };
}

}  // namespace warploom::test
