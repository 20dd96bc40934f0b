#include "server/access.h"

#include <algorithm>

#include "base/fail.h"
#include "base/parse.h"
#include "server/sockets.h"

namespace warploom::server {
namespace {

/// The time that it takes tells nothing of how much was right.
bool is_key(std::string_view given, std::string_view key) {
  std::size_t difference = given.size() ^ key.size();
  for (std::size_t i = 0; i < given.size(); ++i) {
    difference |= static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

bool is_named(std::string_view origin, const Settings& settings) {
  return std::ranges::find(settings.origins, origin) != settings.origins.end();
}

/// Another site can have its own name resolve to this machine, so only a loopback address counts.
bool is_own(std::string_view origin, const Exchange& exchange) {
  std::string_view host = exchange.header("Host").value_or("");
  if (origin != "http://" + std::string(host)) return false;
  const std::string name(host.starts_with('[') ? take_until(host, ']').substr(1)
                                               : take_until(host, ':'));
  return name == "localhost" || is_loopback(name);
}

[[noreturn]] void refuse_origin() {
  throw ApiError(
      403, "a web page of another origin may use this server only if --allow-origin names it");
}

}  // namespace

bool is_loopback(const std::string& address) {
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, address.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == 127;
  return inet_pton(AF_INET6, address.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6);
}

std::string normalise_origin(const std::string& text) {
  std::string origin = to_lower(trim(text));
  if (origin.ends_with('/')) origin.pop_back();
  const std::size_t scheme = origin.find("://");
  if (scheme == std::string::npos || scheme == 0 || scheme + 3 == origin.size() ||
      origin.find_first_of("/*?#, ", scheme + 3) != std::string::npos) {
    reject("'{}' is not an origin, such as https://example.com or http://localhost:3000", text);
  }
  if (origin.ends_with(origin.starts_with("https:") ? ":443" : ":80"))
    origin.resize(origin.rfind(':'));
  return origin;
}

void check_access(const Exchange& exchange, const Settings& settings) {
  const std::string& key = settings.api_key;
  if (key.empty()) {
    // Any page that a browser on this machine shows could otherwise use the server.
    const std::optional<std::string_view> origin = exchange.header("Origin");
    if (origin && !is_own(*origin, exchange) && !is_named(*origin, settings)) refuse_origin();
    return;
  }
  if (is_key(trim(exchange.header("X-Api-Key").value_or("")), key)) return;
  std::string_view given = trim(exchange.header("Authorization").value_or(""));
  if (to_lower(take_until(given, ' ')) != "bearer" || !is_key(given, key)) {
    throw ApiError(401, "the API key is missing or wrong; send 'Authorization: Bearer KEY'",
                   "invalid_api_key");
  }
}

Headers cors_headers(const Exchange& exchange, const Settings& settings) {
  if (settings.origins.empty()) return {};
  const std::string origin(exchange.header("Origin").value_or(""));
  if (!is_named(origin, settings)) return {{"Vary", "Origin"}};
  return {{"Vary", "Origin"},
          {"Access-Control-Allow-Origin", origin},
          {"Access-Control-Expose-Headers", "Retry-After"}};
}

Headers preflight_headers(const Exchange& exchange, const Settings& settings) {
  if (!is_named(exchange.header("Origin").value_or(""), settings)) refuse_origin();
  // The clients' libraries add many headers of their own.
  const std::string asked(
      exchange.header("Access-Control-Request-Headers").value_or("Authorization"));
  return {{"Access-Control-Allow-Methods", "GET, POST"},
          {"Access-Control-Allow-Headers", asked},
          {"Access-Control-Allow-Private-Network", "true"},
          {"Access-Control-Max-Age", "600"}};
}

}  // namespace warploom::server
