#pragma once

// What the server needs of sockets that differs between systems.

#ifdef _WIN32
#include <ws2tcpip.h>
#else
#include <arpa/inet.h>
#include <netdb.h>
#endif
#include <microhttpd.h>

#include <chrono>

namespace warploom::server {

/// Up to `most`, as many as the system allows.
unsigned connection_limit(unsigned most);

bool has_hung_up(MHD_socket socket);
void hang_up(MHD_socket socket);

/// Waits for a daemon's sockets, or for another thread.
class Poller {
 public:
  Poller();
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;
  ~Poller();

  /// The daemon must be started with these.
  static unsigned daemon_flags();

  /// Waits for at most that long, and then lets the daemon work. False if that has failed.
  bool run(MHD_Daemon* daemon, std::chrono::milliseconds most) const;

  /// Ends the wait, from any thread.
  void wake() const;

 private:
  MHD_socket doorbell_;
};

}  // namespace warploom::server
