#include "server/sockets.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/fail.h"

namespace warploom::server {

unsigned connection_limit(unsigned most) {
  constexpr rlim_t for_models = 128;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, most + for_models));
  setrlimit(RLIMIT_NOFILE, &files);
  return std::min<rlim_t>(most, files.rlim_cur - std::min(for_models, files.rlim_cur / 2));
}

bool has_hung_up(MHD_socket socket) {
  pollfd watched{.fd = socket, .events = POLLRDHUP};
  return poll(&watched, 1, 0) > 0;
}

void hang_up(MHD_socket socket) { shutdown(socket, SHUT_RDWR); }

Poller::Poller() : doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (doorbell_ < 0) fail(ErrorKind::network, "cannot listen: too many files are open");
}

Poller::~Poller() { close(doorbell_); }

unsigned Poller::daemon_flags() { return MHD_USE_EPOLL; }

bool Poller::run(MHD_Daemon* daemon, std::chrono::milliseconds most) const {
  std::array<pollfd, 2> sources{
      {{.fd = MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, .events = POLLIN},
       {.fd = doorbell_, .events = POLLIN}}};
  poll(sources.data(), sources.size(), static_cast<int>(most.count()));
  eventfd_t rings = 0;
  eventfd_read(doorbell_, &rings);
  return MHD_run(daemon) == MHD_YES;
}

void Poller::wake() const { eventfd_write(doorbell_, 1); }

}  // namespace warploom::server
