#include "server/chat_fields.h"

namespace warploom::server {
namespace {

void read_content(const Field& content, ChatBuilder& builder) {
  if (content.json().is_string()) return builder.add_text(content.text());
  if (!content.json().is_array()) content.refuse("must be a string or a list");
  for (const Field& part : content.items()) {
    const Field type = part["type"];
    if (type == "text" || type == "refusal") {
      builder.add_text(part[type.text()].text());
    } else if (const Field image = part["image_url"]; type == "image_url") {
      builder.add_image_url(image.json().is_string() ? image : image["url"]);
    } else {
      type.refuse("must be text or image_url");
    }
  }
}

void read_message(const Field& given, ChatBuilder& builder) {
  const Field role = given["role"];
  if (role != "system" && role != "developer" && role != "user" && role != "assistant" &&
      role != "tool")
    role.refuse("must be system, developer, user, assistant or tool");
  for (const char* key : {"function_call", "audio", "images"}) {
    if (!given[key].json().empty()) given[key].refuse("is not supported");
  }
  ChatMessage& message = builder.begin_message(role.text());
  if (given["content"] || (role != "assistant" && role != "tool"))
    read_content(given["content"], builder);
  if (role == "tool") message.tool_call_id = given["tool_call_id"].text_or_empty();
  if (role != "assistant") return;
  message.reasoning = given[given["reasoning"] ? "reasoning" : "reasoning_content"].text_or_empty();
  for (const Field& call : given["tool_calls"].items()) {
    const Field arguments = call["function"]["arguments"];
    message.tool_calls.push_back(
        {call["id"].text_or_empty(), call["function"]["name"].text(),
         arguments.json().is_object() ? arguments.object_text() : arguments.text_or_empty()});
  }
}

}  // namespace

void read_template_flags(const Request& request, ChatOptions& layout) {
  const std::string thinking = "enable_thinking";
  if (request.find(thinking)) layout.flags[thinking] = request.flag(thinking);
  const Field flags(request, "chat_template_kwargs");
  if (flags && !flags.json().is_object()) flags.refuse("must be an object");
  for (const auto& item : flags.json().items()) {
    if (item.key() == "reasoning_effort") {
      layout.reasoning_effort = flags[item.key()].text();
    } else {
      layout.flags[item.key()] = flags[item.key()].flag();
    }
  }
}

Chat read_chat(const Request& request) {
  request.forbid_all(
      {"functions", "audio", "web_search_options", "reasoning", "chat_template", "documents"});
  if (Field(request, "function_call") != "auto") request.forbid("function_call", "none");
  request.forbid("modalities", Json::array({"text"}));
  request.forbid("verbosity", "medium");
  request.forbid_all({"echo", "add_special_tokens"}, false);

  ChatBuilder builder;
  const Field messages(request, "messages");
  if (!messages.json().is_array() || messages.json().empty())
    messages.refuse("must be a list of one or more");
  for (const Field& message : messages.items()) read_message(message, builder);
  for (const Field& tool : Field(request, "tools").items()) {
    if (tool["type"] != "function") tool["type"].refuse("must be function");
    builder.add_tool(tool["function"], tool["function"]["parameters"]);
  }
  const Field choice(request, "tool_choice");
  builder.choose_tool(choice);

  ChatOptions& layout = builder.chat.layout;
  layout.parallel_tool_calls = request.flag("parallel_tool_calls", true);
  layout.add_generation_prompt = request.flag("add_generation_prompt", true);
  layout.continue_final_message = request.flag("continue_final_message");
  layout.reasoning_effort = request.text("reasoning_effort").value_or("");
  read_template_flags(request, layout);
  return std::move(builder.chat);
}

}  // namespace warploom::server
