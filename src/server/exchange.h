#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/sockets.h"

namespace warploom::server {

struct Response {
  int status = 200;
  std::vector<std::pair<std::string, std::string>> headers;
  std::string body;
  bool is_stream = false;  ///< More of the body follows, by `write` and `end`.
};

/// One HTTP request and its response. Any thread may respond, and none ever waits for the client:
/// the event loop sends what is left here.
class Exchange {
 public:
  Exchange(MHD_Connection* connection, const Poller& poller, std::string method, std::string path)
      : method(std::move(method)),
        path(std::move(path)),
        connection_(connection),
        poller_(poller) {}

  const std::string method, path;

  // These may be used only before `respond`, after which the connection may go at any time.
  std::optional<std::string_view> header(const char* name) const;
  int header_count() const;

  void respond(Response response);
  void write(std::string_view bytes);
  void end();

  bool has_response() const;
  bool client_left() const { return client_left_; }

 private:
  friend class HttpServer;

  /// Gives the response to the library, or suspends the connection until there is one.
  MHD_Result send();
  ssize_t read_stream(char* bytes, std::size_t most);

  /// The size of the body, once all of it has been made.
  std::optional<std::size_t> final_size() const;

  void suspend();
  void resume();

  MHD_Connection* connection_;
  const Poller& poller_;
  mutable std::mutex mutex_;
  std::optional<Response> response_;
  std::size_t streamed_ = 0;
  bool is_suspended_ = false, has_ended_ = false;
  std::atomic<bool> client_left_ = false;
};

}  // namespace warploom::server
