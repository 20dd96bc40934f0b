#include "text/string_formats.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace warploom::text {
namespace {

// The grammar's own dates include February 30, and its times may have decimals without end.
constexpr std::string_view date =
    "([1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|"
    "(0[13578]|1[02])-31)|([1-9][0-9](0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
    "-02-29)";
constexpr std::string_view time_of_day =
    R"(([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))";

// Zod's looks ahead, which the grammar cannot. Ours allows the same addresses.
constexpr std::string_view email_of_zod =
    R"(^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$)";
constexpr std::string_view email =
    R"(^([\w'+-]+\.)*[\w'+-]*[\w+-]@([A-Za-z0-9][A-Za-z0-9-]*\.)+[A-Za-z]{2,}$)";

// Pydantic gives its URLs lengths, which the grammar's own cannot have.
constexpr std::string_view url =
    R"(^https?://([A-Za-z0-9][A-Za-z0-9-]{0,62}\.){0,4}[A-Za-z]{2,24}(:[1-9][0-9]{0,3})?(/[\w.~:/?@!&()*+,;=-]{0,256})?$)";
constexpr int shortest_url = 9, longest_url = 550;

}  // namespace

void spell_out_format(nlohmann::ordered_json& schema) {
  const nlohmann::ordered_json format = schema["format"];
  const bool has_length = schema.contains("minLength") || schema.contains("maxLength");
  if (schema.contains("pattern")) {
    // Those who write both mean the pattern as the format's definition.
    if (schema["pattern"] == email_of_zod) schema["pattern"] = email;
  } else if (format == "date" || format == "time") {
    schema["pattern"] = fmt::format("^{}$", format == "date" ? date : time_of_day);
  } else if (format == "date-time") {
    schema["pattern"] = fmt::format("^{}T{}$", date, time_of_day);
  } else if (format == "uri" && has_length && schema.value("minLength", 0.0) <= shortest_url &&
             schema.value("maxLength", double{longest_url}) >= longest_url) {
    schema["pattern"] = url;
    for (const char* key : {"minLength", "maxLength"}) schema.erase(key);
  } else {
    return;
  }
  schema.erase("format");
}

}  // namespace warploom::text
