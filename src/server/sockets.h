#pragma once

#include <string>

namespace warploom::server {

/// By its spelling alone: a name could resolve to anything.
bool is_loopback(const std::string& address);

/// The descriptor of this process's connection from a peer, which cpp-httplib does not tell a
/// handler; or -1 if the connection is gone.
int find_connection(const std::string& peer_address, int peer_port, int own_port);

bool has_hung_up(int connection);

}  // namespace warploom::server
