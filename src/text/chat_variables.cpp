#include "text/chat_variables.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.h"
#include "base/utf8.h"
#include "formats/json.h"
#include "text/call_reader.h"
#include "text/chat_turns.h"

namespace warploom::text {
namespace {

using jinja::Value;
using Json = nlohmann::ordered_json;

Value plain_value(std::string_view text) { return MarkedText(text, true); }

jinja::Members members(std::initializer_list<std::pair<std::string_view, Value>> pairs) {
  jinja::Members all;
  for (const auto& [key, value] : pairs) all.emplace_back(Value::text(key), value);
  return all;
}

Value value_of(const Json& json) {
  if (json.is_object()) {
    jinja::Members all;
    for (const auto& item : json.items())
      all.emplace_back(plain_value(item.key()), value_of(item.value()));
    return all;
  }
  if (json.is_array()) {
    jinja::List all;
    for (const Json& item : json) all.push_back(value_of(item));
    return all;
  }
  if (json.is_string()) return plain_value(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_null()) return jinja::None{};
  const bool is_huge =
      json.is_number_unsigned() && !std::in_range<std::int64_t>(json.get<std::uint64_t>());
  return json.is_number_float() || is_huge ? Value(json.get<double>())
                                           : Value(json.get<std::int64_t>());
}

Json object_in(const std::string& text, const std::string& what) {
  Json object;
  try {
    object = formats::parse_in_order(text, what);
  } catch (const Error& error) {
    reject("{}", error.what());
  }
  if (!object.is_object()) reject("{} must be a JSON object", what);
  return object;
}

std::vector<Json> definitions_of(const ChatOptions& options) {
  std::vector<Json> all;
  std::set<std::string_view> names;
  for (const Tool& tool : options.tools) {
    if (!is_tool_name(tool.name))
      reject("the name of tool {} must have 1 to 256 letters, digits and marks of _-.:",
             all.size() + 1);
    if (!names.insert(tool.name).second) reject("two tools are named '{}'", tool.name);
    if (!is_utf8(tool.description)) reject("the description of '{}' is not valid UTF-8", tool.name);
    const Json function{
        {"name", tool.name},
        {"description", tool.description},
        {"parameters", object_in(tool.parameters, "the schema of '" + tool.name + "'")}};
    all.push_back({{"type", "function"}, {"function", function}});
  }
  if (!options.tool_name.empty() && !names.contains(options.tool_name))
    reject("the tool that was chosen, '{}', is not among the tools", options.tool_name);
  if (options.tool_choice == ToolChoice::required && all.empty())
    reject("a call of a tool is required, but there are no tools");
  if (options.tool_choice == ToolChoice::none) all.clear();
  return all;
}

/// Templates build special tokens from roles, as in "<|" + role + "|>". Only a word may do that.
Value role_of(std::string_view role) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || c == '_'; };
  return MarkedText(role, !std::ranges::all_of(role, is_letter));
}

/// Mistral's templates insist on nine letters or digits, and no others show an id.
Value id_of(const std::string& id) {
  return plain_value(fmt::format("{:09x}", std::hash<std::string>()(id) >> 28));
}

Value content_of(const Turn& turn, bool in_parts) {
  if (const auto& first = turn.parts[0]; !in_parts && turn.parts.size() == 1 && first)
    return *first;
  jinja::List parts;
  for (const std::optional<MarkedText>& text : turn.parts) {
    parts.emplace_back(text ? members({{"type", Value::text("text")}, {"text", *text}})
                            : members({{"type", Value::text("image")}}));
  }
  return parts;
}

Json arguments_of(const ToolCall& call) {
  if (call.arguments.empty()) return Json::object();
  return object_in(call.arguments, "what an earlier call gave to '" + call.name + "'");
}

Value call_of(const ToolCall& call, const ToolSupport& support) {
  const Value arguments = support.has_arguments_as_text
                              ? plain_value(call.arguments.empty() ? "{}" : call.arguments)
                              : value_of(arguments_of(call));
  return members(
      {{"id", id_of(call.id)},
       {"type", Value::text("function")},
       {"function", members({{"name", plain_value(call.name)}, {"arguments", arguments}})}});
}

Value message_of(const Turn& turn, bool in_parts, const ToolSupport& support) {
  jinja::Members message =
      members({{"role", role_of(turn.role)}, {"content", content_of(turn, in_parts)}});
  const auto set = [&](std::string_view key, Value value) {
    jinja::set_member(message, Value::text(key), std::move(value));
  };
  const bool only_calls = !turn.calls.empty() && !content_of(turn, false).truthy();
  if (only_calls && support.has_none_for_empty) set("content", jinja::None{});
  if (!turn.reasoning.empty()) {
    set("reasoning_content", plain_value(turn.reasoning));
    // This is gpt-oss's name for it, whose template refuses it beside both content and calls.
    if (only_calls || turn.calls.empty()) set("thinking", plain_value(turn.reasoning));
  }
  jinja::List calls;
  for (const ToolCall& call : turn.calls) calls.push_back(call_of(call, support));
  if (!calls.empty()) set("tool_calls", std::move(calls));
  if (turn.role == "tool") {
    set("tool_call_id", id_of(turn.call_id));
    set("name", plain_value(turn.tool_name));
  }
  return message;
}

void add_effort(const std::string& effort, jinja::Variables& variables) {
  if (effort.empty()) return;
  const bool is_low = effort == "none" || effort == "minimal" || effort == "low";
  if (!is_low && effort != "medium" && effort != "high" && effort != "xhigh" && effort != "max")
    reject("the reasoning effort must be none, low, medium or high");
  variables["enable_thinking"] = effort != "none";
  variables["reasoning_effort"] = Value::text(is_low               ? "low"
                                              : effort == "medium" ? "medium"
                                                                   : "high");
}

}  // namespace

jinja::Variables chat_variables(std::span<const ChatMessage> messages, const ChatOptions& options,
                                const ToolSupport& support) {
  for (const ChatMessage& message : messages)
    std::ranges::for_each(message.tool_calls, arguments_of);
  std::vector<std::string> lines;
  jinja::List tools, list;
  for (const Json& definition : definitions_of(options)) {
    lines.push_back(definition["function"].dump());
    if (support.shows_tools) tools.push_back(value_of(definition));
  }
  for (const Turn& turn : turns_of(messages, lines, support))
    list.push_back(message_of(turn, options.content_in_parts, support));

  jinja::Variables variables{{"tools", tools.empty() ? Value(jinja::None{}) : Value(tools)},
                             {"documents", jinja::None{}}};
  add_effort(options.reasoning_effort, variables);
  for (const auto& [name, flag] : options.flags) variables[name] = flag;
  variables["add_generation_prompt"] = options.add_generation_prompt;
  variables["messages"] = std::move(list);
  return variables;
}

}  // namespace warploom::text
