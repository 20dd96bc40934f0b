#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace warploom {

namespace formats {
struct ConfigNode;
}

/// A JSON object of settings, such as a model's config.json. Copies are cheap.
///
/// A null value counts as absent. A getter without a fallback throws if its key is absent, and
/// every getter throws if the value has another type. Errors name the file and the key.
class Config {
 public:
  /// Has no keys.
  Config();

  /// For file readers; the node type is not public.
  explicit Config(std::shared_ptr<const formats::ConfigNode> node) : node_(std::move(node)) {}

  static Config read(const std::filesystem::path& path);
  static Config parse(std::string_view json, std::string origin = "the config");

  /// The file, for messages.
  const std::string& origin() const;

  /// JSON for a person to read, with long lists and strings cut short.
  std::string summary() const;

  bool contains(std::string_view key) const;
  std::vector<std::string> keys() const;

  /// For the few settings where a null switches off what an absent key leaves on.
  bool is_null(std::string_view key) const;

  std::int64_t integer(std::string_view key) const;
  std::int64_t integer(std::string_view key, std::int64_t fallback) const;

  double number(std::string_view key) const;
  double number(std::string_view key, double fallback) const;

  bool boolean(std::string_view key) const;
  bool boolean(std::string_view key, bool fallback) const;

  std::string string(std::string_view key) const;
  std::string string(std::string_view key, std::string_view fallback) const;

  /// A single integer reads as a list of one, as configs write "eos_token_id" both ways.
  std::vector<std::int64_t> integers(std::string_view key) const;
  std::vector<std::int64_t> integers(std::string_view key,
                                     std::vector<std::int64_t> fallback) const;

  std::vector<std::vector<std::int64_t>> integer_lists(std::string_view key) const;

  /// Unlike a single number, these may be infinite, as the limits of a range are.
  std::vector<double> numbers(std::string_view key) const;

  std::vector<std::string> strings(std::string_view key) const;
  std::vector<std::string> strings(std::string_view key, std::vector<std::string> fallback) const;

  Config object(std::string_view key) const;
  std::vector<Config> objects(std::string_view key) const;

 private:
  std::shared_ptr<const formats::ConfigNode> node_;
};

}  // namespace warploom
