#pragma once

// Decoding the body of a request. Each function throws ApiError for one that is bad or too large.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace warploom::server {

void check_body_size(std::uint64_t bytes, std::uint64_t limit);

/// Undoes the Content-Encoding. Before the result grows, `on_growth` gets its new size, and may
/// throw.
std::string decompress(std::string_view content_encoding, std::string body,
                       const std::function<void(std::size_t)>& on_growth);

}  // namespace warploom::server
