#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace warploom::formats {

/// A value's type and contents, as another file has them.
struct GgufEncoded {
  std::string bytes;
};

/// The types that we write. Readers such as llama.cpp insist on one exact type for each key.
using GgufValue =
    std::variant<std::uint32_t, std::int32_t, float, bool, std::string, std::vector<std::int32_t>,
                 std::vector<float>, std::vector<std::string>, GgufEncoded>;

/// The key-value pairs of a GGUF file that is to be written.
class GgufMetadata {
 public:
  /// Replaces any earlier value.
  void set(std::string key, GgufValue value) {
    entries_.insert_or_assign(std::move(key), std::move(value));
  }

  const std::map<std::string, GgufValue>& entries() const { return entries_; }

 private:
  std::map<std::string, GgufValue> entries_;
};

}  // namespace warploom::formats
