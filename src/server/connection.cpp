#include "server/connection.h"

#include <poll.h>

#include <chrono>
#include <ctime>

namespace warploom::server {
namespace {

/// For a client to begin its request.
constexpr int patience_milliseconds = 5000;

thread_local int connection_of_thread = -1;

/// cpp-httplib would keep lines of any length and number. It reads them, and nothing else, a byte
/// at a time, so a long run of such reads fails here.
///
/// Its versions differ in the methods of a stream. This has those of all, without `override`; as it
/// is a template, the ones that a version lacks are never compiled.
// NOLINTBEGIN(modernize-use-override)
template <typename Stream>
class BoundedStream final : public Stream {
 public:
  explicit BoundedStream(Stream& inner) : inner_(inner) {}

  ssize_t read(char* bytes, std::size_t size) {
    line_bytes_ = size == 1 ? line_bytes_ + 1 : 0;
    return line_bytes_ > most_header_bytes ? -1 : inner_.read(bytes, size);
  }

  ssize_t write(const char* bytes, std::size_t size) { return inner_.write(bytes, size); }
  bool is_readable() const { return inner_.is_readable(); }
  bool is_writable() const { return inner_.is_writable(); }
  bool wait_readable() const { return inner_.wait_readable(); }
  bool wait_writable() const { return inner_.wait_writable(); }
  bool is_peer_alive() const { return inner_.is_peer_alive(); }
  std::time_t duration() const { return inner_.duration(); }
  socket_t socket() const { return inner_.socket(); }

  // Nothing here uses the addresses.
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}

 private:
  Stream& inner_;
  std::size_t line_bytes_ = 0;
};
// NOLINTEND(modernize-use-override)

/// Calls `use` with a stream on the socket. Later versions of cpp-httplib take a limit on the whole
/// time too, where 0 is none.
template <typename Use>
bool with_stream(socket_t socket, timeval reading, timeval writing, const Use& use) {
  const auto call = [&](auto... limit) -> decltype(httplib::detail::process_client_socket(
                                           socket, 0, 0, 0, 0, limit..., use)) {
    return httplib::detail::process_client_socket(socket, reading.tv_sec, reading.tv_usec,
                                                  writing.tv_sec, writing.tv_usec, limit..., use);
  };
  if constexpr (requires { call(); }) {
    return call();
  } else {
    return call(0, std::chrono::steady_clock::now());
  }
}

}  // namespace

bool HttpServer::process_and_close_socket(socket_t socket) {
  connection_of_thread = socket;
  const auto answer = [](auto& server, httplib::Stream& inner) {
    BoundedStream stream(inner);
    bool closed = false;
    // Later versions of cpp-httplib take the addresses too.
    if constexpr (requires { server.process_request(stream, true, closed, nullptr); }) {
      return server.process_request(stream, true, closed, nullptr);
    } else {
      return server.process_request(stream, "", 0, "", 0, true, closed, nullptr);
    }
  };
  pollfd watched{.fd = socket, .events = POLLIN};
  const bool answered = poll(&watched, 1, patience_milliseconds) != 0 &&
                        with_stream(socket, {read_timeout_sec_, read_timeout_usec_},
                                    {write_timeout_sec_, write_timeout_usec_},
                                    [&](httplib::Stream& inner) { return answer(*this, inner); });
  shutdown(socket, SHUT_RDWR);
  close(socket);
  return answered;
}

int current_connection() { return connection_of_thread; }

bool has_hung_up(int connection) {
  pollfd watched{.fd = connection, .events = POLLRDHUP};
  return poll(&watched, 1, 0) > 0;
}

}  // namespace warploom::server
