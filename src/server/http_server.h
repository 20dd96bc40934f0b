#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>

#include "server/exchange.h"

namespace warploom::server {

/// Deals with one request, from its headers on. It is called by the event loop, so it may not wait.
class Handler {
 public:
  virtual ~Handler() = default;

  /// Returns whether the bytes were of use. They are not once the request has been refused.
  virtual bool on_body(std::string_view bytes) = 0;

  /// It must now see to a response, even if the client leaves.
  virtual void on_end() = 0;
};

/// The connections of a server, and their deadlines. One thread serves them all, so a client that
/// is idle or slow costs only a socket.
class HttpServer {
 public:
  using MakeHandler = std::function<std::shared_ptr<Handler>(std::shared_ptr<Exchange>)>;

  /// Listens, but accepts nothing before `serve_some`.
  HttpServer(const std::string& host, int port, int max_connections, MakeHandler make_handler);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  /// Every request that has reached `on_end` must have its whole response by now.
  ~HttpServer();

  int port() const;

  /// Handles what is ready, and waits for that only briefly.
  void serve_some();

  /// From now on, a client has only a few seconds to finish sending, or to read its response.
  void hurry() { is_hurried_ = true; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Connection {
    enum class Stage { receiving, working, sending, dropped };

    MHD_socket socket = MHD_INVALID_SOCKET;
    Stage stage = Stage::receiving;
    Clock::time_point deadline;  ///< Only while it is the client's turn.
    std::shared_ptr<Exchange> exchange;
    std::shared_ptr<Handler> handler;

    bool awaits_client() const { return stage == Stage::receiving || stage == Stage::sending; }
    void drop();
  };

  void on_open(MHD_Connection* key);
  void on_close(MHD_Connection* key);
  void on_request_end(MHD_Connection* key);
  MHD_Result on_request(MHD_Connection* key, const char* path, const char* method,
                        std::string_view body);
  void watch(Connection& connection, Clock::time_point now) const;

  MakeHandler make_handler_;
  unsigned most_connections_;
  std::map<MHD_Connection*, Connection> connections_;
  Clock::time_point next_watch_;
  bool is_hurried_ = false;
  Poller poller_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace warploom::server
