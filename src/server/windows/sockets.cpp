#include "server/sockets.h"

#include <algorithm>

#include "base/fail.h"

namespace warploom::server {

// The listening socket and the doorbell share a set with them.
unsigned connection_limit(unsigned most) { return std::min<unsigned>(most, FD_SETSIZE - 8); }

bool has_hung_up(MHD_socket socket) {
  WSAPOLLFD watched{.fd = socket, .events = POLLRDNORM};
  return WSAPoll(&watched, 1, 0) > 0 && (watched.revents & (POLLHUP | POLLERR)) != 0;
}

void hang_up(MHD_socket socket) { shutdown(socket, SD_BOTH); }

// Only sockets can be waited for together, so the doorbell is one that is connected to itself.
Poller::Poller() {
  WSADATA started{};
  WSAStartup(MAKEWORD(2, 2), &started);
  doorbell_ = socket(AF_INET, SOCK_DGRAM, 0);
  sockaddr_in own{.sin_family = AF_INET};
  own.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* address = reinterpret_cast<sockaddr*>(&own);
  int size = sizeof own;
  u_long never_waits = 1;
  if (bind(doorbell_, address, size) != 0 || getsockname(doorbell_, address, &size) != 0 ||
      connect(doorbell_, address, size) != 0 ||
      ioctlsocket(doorbell_, FIONBIO, &never_waits) != 0) {
    fail(ErrorKind::network, "cannot listen: Windows gives no socket (error {})",
         WSAGetLastError());
  }
}

Poller::~Poller() { closesocket(doorbell_); }

unsigned Poller::daemon_flags() { return MHD_NO_FLAG; }

bool Poller::run(MHD_Daemon* daemon, std::chrono::milliseconds most) const {
  fd_set readable{}, writable{}, failed{};
  FD_SET(doorbell_, &readable);
  MHD_get_fdset(daemon, &readable, &writable, &failed, nullptr);
  const timeval wait{.tv_usec = static_cast<long>(most.count() * 1000)};
  select(0, &readable, &writable, &failed, &wait);
  for (char ring = 0; recv(doorbell_, &ring, 1, 0) > 0;) continue;
  return MHD_run(daemon) == MHD_YES;
}

void Poller::wake() const { send(doorbell_, "", 1, 0); }

}  // namespace warploom::server
