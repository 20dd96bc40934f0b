#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace warploom::cli {

using Json = nlohmann::ordered_json;

/// On one line unless there is an `indent`, and with a line feed after it. A path or a device's
/// name need not be UTF-8, so broken sequences become U+FFFD.
inline std::string json_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace warploom::cli
