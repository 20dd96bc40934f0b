#pragma once

// Decoding the body of a request. Each function throws ApiError for one that is bad or too large.

#include <cstdint>
#include <string>
#include <string_view>

namespace warploom::server {

void check_body_size(std::uint64_t bytes, std::uint64_t limit);

/// Undoes the Content-Encoding, within `limit` bytes.
std::string decompress(std::string_view content_encoding, std::string body, std::uint64_t limit);

}  // namespace warploom::server
