#pragma once

// Who may use the server: by a key, and for web pages by their origin.

#include "server/exchange.h"
#include "server/request.h"
#include "server/server.h"

namespace warploom::server {

/// By its spelling alone: a name could resolve to anything.
bool is_loopback(const std::string& address);

/// As browsers send it. Throws if `text` is not an origin.
std::string normalise_origin(const std::string& text);

/// Throws 401 or 403 for a request that may not use the models.
void check_access(const Exchange& exchange, const Settings& settings);

/// Those that let a page read the response; none unless the operator has named its origin.
Headers cors_headers(const Exchange& exchange, const Settings& settings);

/// The further ones for a browser that asks before it sends. Throws 403 for another origin.
Headers preflight_headers(const Exchange& exchange, const Settings& settings);

}  // namespace warploom::server
