// /v1/responses, as OpenAI has it, but with nothing stored.

#include "server/chat_fields.h"
#include "server/text_fields.h"

namespace warploom::server {
namespace {

void read_input_parts(const Field& content, ChatBuilder& builder) {
  if (!content.json().is_array()) return builder.add_text(content.text());
  for (const Field& part : content.items()) {
    if (const Field type = part["type"]; type == "input_text" || type == "output_text") {
      builder.add_text(part["text"].text());
    } else if (type == "refusal") {
      builder.add_text(part["refusal"].text());
    } else if (type == "input_image") {
      builder.add_image_url(part["image_url"]);
    } else {
      type.refuse("must be input_text, output_text or input_image");
    }
  }
}

/// A model knows a function of a namespace as NAMESPACE.NAME.
std::string full_name(const Field& space, const Field& name) {
  return space ? space.text() + "." + name.text() : name.text();
}

void read_tool(const Field& tool, ChatBuilder& builder) {
  const std::string& type = tool["type"].text();
  if (type == "function") return builder.add_tool(tool, tool["parameters"]);
  // Codex offers a search unasked. A model that is not told of it does without.
  if (type.starts_with("web_search")) return;
  if (type != "namespace")
    tool["type"].refuse("must be function or namespace; this server runs no tools itself");
  for (const Field& function : tool["tools"].items()) {
    if (function["type"] != "function") function["type"].refuse("must be function");
    builder.add_tool(function, function["parameters"]);
    builder.chat.layout.tools.back().name = full_name(tool["name"], function["name"]);
  }
}

/// The name of a call, and its namespace if it has one.
Json names_of(const ToolCall& call, const Request& request) {
  for (const Field& tool : Field(request, "tools").items()) {
    if (tool["type"] != "namespace") continue;
    for (const Field& function : tool["tools"].items()) {
      if (full_name(tool["name"], function["name"]) == call.name)
        return {{"namespace", tool["name"].json()}, {"name", function["name"].json()}};
    }
  }
  return {{"name", call.name}};
}

/// The assistant's items in a row are one message.
void read_item(const Field& item, ChatBuilder& builder) {
  const Field type = item["type"], role = item["role"];
  if (!type || type == "message") {
    if (role != "system" && role != "developer" && role != "user" && role != "assistant")
      role.refuse("must be system, developer, user or assistant");
    role == "assistant" ? builder.assistant() : builder.begin_message(role.text());
    read_input_parts(item["content"], builder);
  } else if (type == "function_call") {
    builder.assistant().tool_calls.push_back({item["call_id"].text(),
                                              full_name(item["namespace"], item["name"]),
                                              item["arguments"].text_or_empty()});
  } else if (type == "function_call_output") {
    builder.begin_message("tool").tool_call_id = item["call_id"].text();
    read_input_parts(item["output"], builder);
  } else if (type == "reasoning") {
    for (const Field& part : item["content"].items())
      builder.assistant().reasoning += part["text"].text();
  } else {
    type.refuse("must be message, function_call, function_call_output or reasoning");
  }
}

Chat read_input(const Request& request) {
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (request.find(name))
      refuse(name, "needs stored state, and this server keeps none; send the whole input");
  }
  request.forbid("background", false);
  request.forbid("top_logprobs", 0);
  request.forbid("truncation", "disabled");
  ChatBuilder builder;
  if (const Field instructions(request, "instructions"); instructions && instructions != "") {
    builder.begin_message("system");
    builder.add_text(instructions.text());
  }
  if (const Field input(request, "input"); input.json().is_array() && !input.json().empty()) {
    for (const Field& item : input.items()) read_item(item, builder);
  } else {
    builder.begin_message("user");
    builder.add_text(input.text());
  }
  for (const Field& tool : Field(request, "tools").items()) read_tool(tool, builder);
  builder.choose_tool(Field(request, "tool_choice"));
  ChatOptions& layout = builder.chat.layout;
  layout.parallel_tool_calls = request.flag("parallel_tool_calls", true);
  layout.reasoning_effort = Field(request, "reasoning")["effort"].text_or_empty();
  read_template_flags(request, layout);
  return std::move(builder.chat);
}

/// What a response repeats of its request, with the values of the fields that are left out.
Json settings_of(const Request& request) {
  Json settings{{"instructions", nullptr},    {"max_output_tokens", nullptr},
                {"metadata", Json::object()}, {"parallel_tool_calls", true},
                {"reasoning", nullptr},       {"temperature", nullptr},
                {"tool_choice", "auto"},      {"tools", Json::array()},
                {"top_p", nullptr},           {"text", {{"format", {{"type", "text"}}}}}};
  for (const auto& item : settings.items()) {
    if (const Json* given = request.find(item.key())) item.value() = *given;
  }
  return settings;
}

/// Builds a response item by item, and sends each step if it is given somewhere to.
class ResponseWriter {
 public:
  ResponseWriter(const Model& model, const Request& request, Emit emit)
      : request_(request), emit_(std::move(emit)), response_(settings_of(request)) {
    response_.update({{"id", new_id("resp_")},
                      {"object", "response"},
                      {"created_at", unix_time()},
                      {"model", model.name},
                      {"status", "in_progress"},
                      {"store", false},
                      {"error", nullptr},
                      {"incomplete_details", nullptr},
                      {"usage", nullptr},
                      {"output", Json::array()}});
  }

  /// `kind` is "output_text" or "reasoning_text".
  void add_text(const std::string& kind, std::string_view piece) {
    if (items().empty() || !item().contains("content") || part()["type"] != kind) begin_text(kind);
    part()["text"].get_ref<std::string&>() += piece;
    send_of_part(kind + ".delta", {{"delta", piece}, {"logprobs", Json::array()}});
  }

  void add_call(const ToolCall& call) {
    Json begun = names_of(call, request_);
    begun.update({{"type", "function_call"}, {"call_id", call.id}, {"arguments", ""}});
    begin_item("fc_", std::move(begun));
    item()["arguments"] = call.arguments;
    send_of_item("function_call_arguments.delta", {{"delta", call.arguments}});
    send_of_item("function_call_arguments.done",
                 {{"name", item()["name"]}, {"arguments", call.arguments}});
    end_item("completed");
  }

  std::string finish(const Generation& result) {
    const bool is_cut =
        result.finish == FinishReason::max_tokens || result.finish == FinishReason::context_full;
    const std::string status = is_cut ? "incomplete" : "completed";
    if (items().empty()) begin_text("output_text");
    end_item(status);
    response_["status"] = status;
    if (is_cut) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    response_["usage"] = {
        {"input_tokens", result.prompt_tokens.size()},
        {"input_tokens_details",
         {{"cached_tokens", result.reused_tokens}, {"cache_write_tokens", 0}}},
        {"output_tokens", result.tokens.size()},
        {"output_tokens_details", {{"reasoning_tokens", result.reasoning_tokens}}},
        {"total_tokens", result.prompt_tokens.size() + result.tokens.size()}};
    send(status, {{"response", response_}}, /*is_last=*/true);
    return to_text(response_);
  }

 private:
  Json& items() { return response_["output"]; }
  Json& item() { return items().back(); }
  Json& part() { return item()["content"].back(); }

  void send(const std::string& name, Json event, bool is_last = false) {
    event.update({{"type", "response." + name}, {"sequence_number", sent_++}});
    if (emit_) emit_({to_text(event), "response." + name, is_last});
  }
  void send_of_item(const std::string& name, Json event) {
    event.update({{"item_id", item()["id"]}, {"output_index", items().size() - 1}});
    send(name, std::move(event));
  }
  void send_of_part(const std::string& name, Json event) {
    event["content_index"] = 0;
    send_of_item(name, std::move(event));
  }

  void begin_item(std::string_view prefix, Json next) {
    if (items().empty()) {
      for (const char* name : {"created", "in_progress"}) send(name, {{"response", response_}});
    } else {
      end_item("completed");
    }
    next.update({{"id", new_id(prefix)}, {"status", "in_progress"}});
    send("output_item.added", {{"output_index", items().size()}, {"item", next}});
    items().push_back(std::move(next));
  }

  void begin_text(const std::string& kind) {
    const Json none = Json::array();
    Json text{{"type", kind}, {"text", ""}};
    if (kind == "output_text") {
      begin_item("msg_", {{"type", "message"}, {"role", "assistant"}, {"content", none}});
      text.update({{"annotations", none}, {"logprobs", none}});
    } else {
      begin_item("rs_", {{"type", "reasoning"}, {"summary", none}, {"content", none}});
    }
    item()["content"].push_back(text);
    send_of_part("content_part.added", {{"part", text}});
  }

  void end_item(const std::string& status) {
    if (item()["status"] != "in_progress") return;
    if (item().contains("content")) {
      send_of_part(part().value("type", "") + ".done",
                   {{"text", part()["text"]}, {"logprobs", Json::array()}});
      send_of_part("content_part.done", {{"part", part()}});
    }
    item()["status"] = status;
    send("output_item.done", {{"output_index", items().size() - 1}, {"item", item()}});
  }

  const Request& request_;
  Emit emit_;
  Json response_;
  int sent_ = 0;
};

}  // namespace

Answer create_response(Service& service, const Request& request) {
  const Model& model = service.model_for(request, Task::generate);
  GenerateOptions given = read_generate_options(request);
  const Field format = Field(request, "text")["format"];
  given.json_schema = schema_of(format["type"], format["schema"]);

  const auto write = [&, chat = read_input(request), given](const Emit& emit) {
    ResponseWriter writer(model, request, emit);
    GenerateOptions options = given;
    options.on_text = std::bind_front(&ResponseWriter::add_text, &writer, "output_text");
    options.on_reasoning = std::bind_front(&ResponseWriter::add_text, &writer, "reasoning_text");
    options.on_tool_call = std::bind_front(&ResponseWriter::add_call, &writer);
    return writer.finish(service.generate(request, std::move(options), chat.replier(model)));
  };
  return request.flag("stream") ? Answer{.events = write} : Answer{write({})};
}

}  // namespace warploom::server
