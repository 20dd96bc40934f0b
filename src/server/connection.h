#pragma once

// What cpp-httplib does not do for a connection: bound its headers, and tell whether it is alive.

#include <httplib.h>

namespace warploom::server {

/// Of the request line and the headers together, and of any line in a chunked body.
constexpr std::size_t most_header_bytes = 64 << 10;
constexpr std::size_t most_headers = 100;

/// Reads one request from each connection: an idle one would hold a thread, and a refused body
/// would pass for the next request.
class HttpServer final : public httplib::Server {
 private:
  bool process_and_close_socket(socket_t socket) override;
};

/// The socket of the request that this thread is handling.
int current_connection();

bool has_hung_up(int connection);

}  // namespace warploom::server
