#pragma once

#include <sha1.h>
#include <sha2.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

namespace warploom::formats {

/// Checks a file against its etag, which on the hub is the SHA-256 of a large file and Git's SHA-1
/// of a small one. An etag of another form, as some mirrors give, matches any contents.
class ContentHash {
 public:
  ContentHash(std::string_view etag, std::int64_t size) : etag_(etag) {
    if (etag.find_first_not_of("0123456789abcdef") != etag.npos) return;
    if (etag.size() == SHA256_DIGEST_STRING_LENGTH - 1) SHA256Init(&state_.emplace<SHA2_CTX>());
    if (etag.size() == SHA1_DIGEST_STRING_LENGTH - 1) {
      SHA1Init(&state_.emplace<SHA1_CTX>());
      add("blob " + std::to_string(size) + '\0');
    }
  }

  void add(std::string_view bytes) {
    const auto* data = reinterpret_cast<const std::uint8_t*>(bytes.data());
    if (auto* large = std::get_if<SHA2_CTX>(&state_)) SHA256Update(large, data, bytes.size());
    if (auto* small = std::get_if<SHA1_CTX>(&state_)) SHA1Update(small, data, bytes.size());
  }

  /// Call it once, after the last byte.
  bool matches() {
    std::array<char, SHA256_DIGEST_STRING_LENGTH> hex{};
    if (auto* large = std::get_if<SHA2_CTX>(&state_)) return etag_ == SHA256End(large, hex.data());
    if (auto* small = std::get_if<SHA1_CTX>(&state_)) return etag_ == SHA1End(small, hex.data());
    return true;
  }

 private:
  std::string etag_;
  std::variant<std::monostate, SHA1_CTX, SHA2_CTX> state_;
};

}  // namespace warploom::formats
