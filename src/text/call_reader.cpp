#include "text/call_reader.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/parse.h"
#include "formats/json.h"
#include "warploom/error.h"

namespace warploom::text {
namespace {

using Json = nlohmann::ordered_json;

bool is_name_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '-' || c == '.' || c == ':';
}

std::optional<Json> parsed(std::string_view text) {
  try {
    return formats::parse_in_order(text, "a call");
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Templates print values as Python does, and models learn that.
std::string_view in_json(std::string_view word) {
  return word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
}

/// The types that a schema's value may have. None means any.
void collect_types(const Json& schema, const Json& root, int depth, std::set<std::string>& types) {
  if (!schema.is_object() || depth == 0) return;
  for (const Json& type : schema.value("type", Json())) {
    if (type.is_string()) types.insert(type == "integer" ? "number" : type.get<std::string>());
  }
  for (const Json& value : schema.value("enum", Json())) types.insert(value.type_name());
  if (schema.contains("const")) types.insert(schema["const"].type_name());
  for (const char* key : {"anyOf", "oneOf", "allOf"}) {
    for (const Json& branch : schema.value(key, Json()))
      collect_types(branch, root, depth - 1, types);
  }
  if (const Json place = schema.value("$ref", Json()); place.is_string()) {
    try {
      collect_types(root.at(Json::json_pointer(place.get<std::string>().substr(1))), root,
                    depth - 1, types);
    } catch (const std::exception&) {
      types.clear();  // It is to another file, or to nothing.
    }
  }
}

/// In a tag, only the schema tells the string 12 from the number.
Json argument_in_tag(std::string_view text, const std::string& key, const Json& parameters) {
  constexpr int deepest = 4;
  const Json::json_pointer place = Json::json_pointer("/properties") / key;
  const Json schema = parameters.contains(place) ? parameters[place] : Json::object();
  std::set<std::string> types;
  collect_types(schema, parameters, deepest, types);
  const std::optional<Json> value = parsed(in_json(trim(text)));
  if (value && !value->is_string() &&
      (!types.contains("string") || types.contains(value->type_name())))
    return *value;
  if (schema.contains("enum") || schema.contains("const") || schema.contains("$ref"))
    return trim(text);
  if (text.starts_with('\n')) text.remove_prefix(1);
  if (text.ends_with('\n')) text.remove_suffix(1);
  return text;
}

class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  std::size_t left() const { return rest_.size(); }

  bool skip(std::string_view part) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(part)) return false;
    take(part.size());
    return true;
  }

  std::string name() {
    return std::string(take(std::ranges::find_if_not(rest_, is_name_character) - rest_.begin()));
  }

  /// Passes over a separator, an id or the start of a code block.
  bool skip_to_object() {
    constexpr std::size_t farthest = 64;
    const std::size_t at = rest_.substr(0, farthest).find('{');
    if (at != std::string::npos) take(at);
    return at != std::string::npos;
  }

  /// An object or a list. Keys may be bare, and strings may hold line breaks or be in Gemma's
  /// quotes.
  std::optional<Json> structure() {
    skip("");
    if (!rest_.starts_with('{') && !rest_.starts_with('[')) return std::nullopt;
    std::string json;
    for (int depth = 0; skip("") && !rest_.empty();) {
      const char next = rest_[0];
      if (skip(gemma_quote)) {
        const std::optional<std::string_view> text = until(gemma_quote);
        if (!text) break;
        json += Json(*text).dump();
      } else if (next == '"') {
        copy_string(json);
      } else if (punctuation.find(next) == std::string::npos) {
        const std::string_view word = trim(take(rest_.find_first_of(punctuation)));
        json += rest_.starts_with(':') ? Json(word).dump() : std::string(in_json(word));
      } else {
        json += take(1);
        depth += next == '{' || next == '[' ? 1 : next == '}' || next == ']' ? -1 : 0;
        if (depth == 0) return parsed(json);
      }
    }
    return std::nullopt;
  }

  std::optional<Json> tags(const Json& parameters) {
    Json arguments = Json::object();
    if (!skip(">")) return std::nullopt;
    while (!skip("</function>")) {
      const auto key = skip("<parameter=") ? until(">") : std::nullopt;
      const auto text = key ? until("</parameter>") : std::nullopt;
      if (!key || !text) return std::nullopt;
      arguments[std::string(*key)] = argument_in_tag(*text, std::string(*key), parameters);
    }
    return arguments;
  }

 private:
  static constexpr std::string_view punctuation = "{}[],:";

  std::string_view take(std::size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::optional<std::string_view> until(std::string_view end) {
    const std::size_t at = rest_.find(end);
    if (at == std::string::npos) return std::nullopt;
    return take(at + end.size()).substr(0, at);
  }

  void copy_string(std::string& json) {
    json += take(1);
    while (!rest_.empty()) {
      const std::string_view next = take(rest_[0] == '\\' ? 2 : 1);
      if (static_cast<unsigned char>(next[0]) < ' ') {
        const std::string quoted = Json(next).dump();
        json += quoted.substr(1, quoted.size() - 2);
      } else {
        json += next;
      }
      if (next == "\"") return;
    }
  }

  std::string_view rest_;
};

const Tool* find_tool(std::span<const Tool> tools, std::string_view name) {
  const auto found = std::ranges::find(tools, name, &Tool::name);
  return found == tools.end() ? nullptr : &*found;
}

std::optional<ToolCall> call_in(const Json& object) {
  if (!object.is_object() || !object.value("name", Json()).is_string()) return std::nullopt;
  Json arguments = object.value("arguments", object.value("parameters", Json::object()));
  if (arguments.is_string()) arguments = parsed(arguments.get<std::string>()).value_or(Json());
  if (!arguments.is_object()) return std::nullopt;
  return ToolCall{.name = object["name"], .arguments = arguments.dump()};
}

std::vector<ToolCall> read_objects(Cursor& cursor) {
  std::vector<ToolCall> calls;
  const Json value = cursor.structure().value_or(Json());
  for (const Json& object : value.is_array() ? value : Json::array({value})) {
    std::optional<ToolCall> call = call_in(object);
    if (!call) return {};
    calls.push_back(*std::move(call));
  }
  return calls;
}

std::vector<ToolCall> read_named(Cursor& cursor, const ToolFormat& format,
                                 std::span<const Tool> tools) {
  for (const std::string_view lead : format.leads) cursor.skip(lead);
  const std::string name = cursor.name();
  std::optional<Json> arguments;
  if (format.syntax == CallSyntax::xml) {
    const Tool* tool = find_tool(tools, name);
    arguments = cursor.tags(parsed(tool != nullptr ? tool->parameters : "").value_or(Json()));
  } else if (cursor.skip_to_object()) {
    arguments = cursor.structure();
  }
  if (!arguments) return {};
  return {{.name = name, .arguments = arguments->dump()}};
}

}  // namespace

bool is_tool_name(std::string_view name) {
  constexpr std::size_t longest = 256;
  return !name.empty() && name.size() <= longest && std::ranges::all_of(name, is_name_character);
}

std::optional<CallsRead> read_calls(const ToolFormat& format, std::string_view text,
                                    std::span<const Tool> tools) {
  Cursor cursor(text);
  std::vector<ToolCall> calls = format.syntax == CallSyntax::object
                                    ? read_objects(cursor)
                                    : read_named(cursor, format, tools);
  // A client can tell a model that it named no tool, but bare JSON may as well be an answer.
  const auto is_call = [&](const ToolCall& call) {
    return format.is_bare() ? find_tool(tools, call.name) != nullptr : is_tool_name(call.name);
  };
  if (calls.empty() || !std::ranges::all_of(calls, is_call)) return std::nullopt;
  return CallsRead{std::move(calls), text.size() - cursor.left()};
}

}  // namespace warploom::text
