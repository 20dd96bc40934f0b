#include "server/sockets.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>

namespace warploom::server {
namespace {

struct Endpoint {
  std::string address, port;

  bool operator==(const Endpoint&) const = default;
};

/// `query` is getpeername or getsockname.
std::optional<Endpoint> endpoint_of(int socket, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, 128> host{}, port{};
  if (query(socket, address, &size) != 0 ||
      (storage.ss_family != AF_INET && storage.ss_family != AF_INET6) ||
      getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return std::nullopt;
  }
  return Endpoint{host.data(), port.data()};
}

}  // namespace

bool is_loopback(const std::string& address) {
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, address.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == 127;
  return inet_pton(AF_INET6, address.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6);
}

// Descriptors are handed out from the lowest, so the search is short.
int find_connection(const std::string& peer_address, int peer_port, int own_port) {
  const Endpoint peer{peer_address, std::to_string(peer_port)};
  const auto limit = static_cast<int>(std::min(sysconf(_SC_OPEN_MAX), 1L << 16));
  for (int socket = 0; socket < limit; ++socket) {
    if (endpoint_of(socket, getpeername) != peer) continue;
    const std::optional<Endpoint> own = endpoint_of(socket, getsockname);
    if (own && own->port == std::to_string(own_port)) return socket;
  }
  return -1;
}

bool has_hung_up(int connection) {
  pollfd watched{.fd = connection, .events = POLLRDHUP};
  return connection < 0 || poll(&watched, 1, 0) > 0;
}

}  // namespace warploom::server
