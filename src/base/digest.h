#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace warploom {

/// A 128-bit XXH3 hash. It tells contents apart and finds damage; it is no defence against forgery.
using Digest = std::array<std::uint64_t, 2>;

Digest digest_of(std::span<const std::byte> bytes);
std::string to_hex(const Digest& digest);

}  // namespace warploom
