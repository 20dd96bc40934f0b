#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "warploom/config.h"

namespace warploom::formats {

/// Parses JSON into a tree, with limits on its size and, as copying and printing recurse, on
/// nesting.
///
/// A file may hold a table so large that a tree of it would be slow to build. A subclass takes such
/// values as they are parsed, and they stay out of the tree.
class JsonReader {
 public:
  explicit JsonReader(std::string origin) : origin_(std::move(origin)) {}
  virtual ~JsonReader() = default;

  nlohmann::json parse(std::string_view text);

 protected:
  const std::string& origin() const { return origin_; }

  /// Whether to divert the container at `path`, such as "model.vocab"; the root's path is empty.
  virtual bool diverts(std::string_view /*path*/) { return false; }

  /// The strings, counts and other numbers in a diverted container; any other scalar there is an
  /// error, and so is a number that is not taken. The direct members of the container have depth 1.
  virtual void take_string(std::string& /*text*/, int /*depth*/) {}
  virtual void take_count(std::string& /*key*/, std::uint64_t /*value*/) {}
  virtual bool take_number(double /*value*/) { return false; }

 private:
  class Events;
  std::string origin_;
};

/// Within the same limits, and one on the members of an object, whose order is kept.
nlohmann::ordered_json parse_in_order(std::string_view text, const std::string& origin);

/// JSON as Python writes it, in which a number may be Infinity or NaN.
nlohmann::json parse_settings(std::string_view text, const std::string& origin);
nlohmann::json read_settings(const std::filesystem::path& path);

/// Throws unless `value` is an object.
Config to_config(nlohmann::json value, std::string origin);

}  // namespace warploom::formats
