// /v1/messages and /v1/messages/count_tokens, as Anthropic has them.

#include "server/chat_fields.h"
#include "server/text_fields.h"

namespace warploom::server {
namespace {

void read_image(const Field& block, ChatBuilder& builder) {
  const Field source = block["source"];
  if (source["type"] != "base64")
    source["type"].refuse("must be base64; this server fetches nothing");
  builder.add_image(source["data"]);
}

void read_block(const Field& block, ChatBuilder& builder) {
  if (const Field type = block["type"]; type == "text") {
    builder.add_text(block["text"].text());
  } else if (type == "image") {
    read_image(block, builder);
  } else if (type == "tool_reference") {
    builder.add_text("You can now call " + block["tool_name"].text() + ".");
  } else if (type == "document") {
    const Field source = block["source"];
    if (source["type"] != "text") source["type"].refuse("must be text; this server reads no PDF");
    for (const Field& text : {block["title"], block["context"]}) {
      if (text) builder.add_text(text.text());
    }
    builder.add_text(source["data"].text());
  } else {
    type.refuse("must be text, image, document or tool_result");
  }
}

/// Text, or blocks.
void read_blocks(const Field& content, ChatBuilder& builder) {
  if (content.json().is_string()) return builder.add_text(content.text());
  for (const Field& block : content.items()) read_block(block, builder);
}

void read_system(const Field& content, ChatBuilder& builder) {
  const auto add = [&](const std::string& text) {
    // Claude Code's first block differs between sessions, and would keep them from sharing a cache.
    if (text.empty() || text.starts_with("x-anthropic-billing-header:")) return;
    builder.begin_message("system");
    builder.add_text(text);
  };
  if (content.json().is_string()) return add(content.text());
  for (const Field& block : content.items()) {
    if (block["type"] != "text") block["type"].refuse("must be text");
    add(block["text"].text());
  }
}

void read_assistant(const Field& content, ChatBuilder& builder) {
  ChatMessage& message = builder.assistant();
  if (content.json().is_string()) return builder.add_text(content.text());
  for (const Field& block : content.items()) {
    if (const Field type = block["type"]; type == "text") {
      builder.add_text(block["text"].text());
    } else if (type == "tool_use") {
      message.tool_calls.push_back(
          {block["id"].text(), block["name"].text(), block["input"].object_text()});
    } else if (type == "thinking") {
      message.reasoning += block["thinking"].text();
    } else if (type != "redacted_thinking") {
      type.refuse("must be text, tool_use or thinking");
    }
  }
}

/// The results of tools become messages of their own, and come first.
void read_user(const Field& content, ChatBuilder& builder) {
  const bool is_text = content.json().is_string();
  std::vector<Field> own;
  for (const Field& block : is_text ? std::vector<Field>() : content.items()) {
    if (block["type"] != "tool_result") {
      own.push_back(block);
      continue;
    }
    builder.begin_message("tool").tool_call_id = block["tool_use_id"].text();
    if (block["is_error"].flag()) builder.add_text("Error:");
    read_blocks(block["content"], builder);
  }
  if (!is_text && own.empty()) return;
  const std::vector<ChatMessage>& messages = builder.chat.messages;
  if (messages.empty() || messages.back().role != "user") builder.begin_message("user");
  if (is_text) builder.add_text(content.text());
  for (const Field& block : own) read_block(block, builder);
}

void read_tools(const Request& request, ChatBuilder& builder) {
  for (const Field& tool : Field(request, "tools").items()) {
    if (tool["type"] && tool["type"] != "custom")
      tool["type"].refuse("must be custom; this server runs no tools itself");
    builder.add_tool(tool, tool["input_schema"]);
  }
  ChatOptions& layout = builder.chat.layout;
  const Field choice(request, "tool_choice"), type = choice["type"];
  layout.parallel_tool_calls = !choice["disable_parallel_tool_use"].flag();
  if (type == "tool") {
    layout.tool_name = choice["name"].text();
  } else if (type == "any" || type == "none") {
    layout.tool_choice = type == "any" ? ToolChoice::required : ToolChoice::none;
  } else if (choice && type != "auto") {
    type.refuse("must be auto, any, tool or none");
  }
}

bool shows_thinking(const Request& request) {
  const Field type = Field(request, "thinking")["type"];
  return type && type != "disabled";
}

Chat read_messages(const Request& request) {
  request.forbid_all({"container", "mcp_servers"});
  ChatBuilder builder;
  read_system(Field(request, "system"), builder);
  const Field messages(request, "messages");
  for (const Field& message : messages.items()) {
    const Field role = message["role"], content = message["content"];
    if (role != "user" && role != "assistant" && role != "system")
      role.refuse("must be user, assistant or system");
    if (!content) content.refuse("is required");
    (role == "user"     ? read_user
     : role == "system" ? read_system
                        : read_assistant)(content, builder);
  }
  if (messages.json().empty() || builder.chat.messages.empty())
    messages.refuse("must be a list of one or more");
  read_tools(request, builder);
  ChatOptions& layout = builder.chat.layout;
  layout.continue_final_message = builder.chat.messages.back().role == "assistant";
  const std::string effort = Field(request, "output_config")["effort"].text_or_empty();
  layout.reasoning_effort = !shows_thinking(request) ? "none" : effort.empty() ? "medium" : effort;
  read_template_flags(request, layout);
  return std::move(builder.chat);
}

const char* stop_reason_of(const Generation& result) {
  switch (result.finish) {
    case FinishReason::tool_calls: return "tool_use";
    case FinishReason::stop_string: return "stop_sequence";
    case FinishReason::max_tokens: return "max_tokens";
    case FinishReason::context_full: return "model_context_window_exceeded";
    default: return "end_turn";
  }
}

/// Builds a message block by block, and sends each step if it is given somewhere to.
class MessageWriter {
 public:
  MessageWriter(const Model& model, Emit emit)
      : emit_(std::move(emit)),
        message_{
            {"id", new_id("msg_")},     {"type", "message"},
            {"role", "assistant"},      {"model", model.name},
            {"content", Json::array()}, {"stop_reason", nullptr},
            {"stop_sequence", nullptr}, {"usage", {{"input_tokens", 0}, {"output_tokens", 0}}}} {}

  /// `type` is "text" or "thinking".
  void add_text(const std::string& type, std::string_view piece) {
    if (blocks().empty() || blocks().back()["type"] != type) {
      Json block{{"type", type}, {type, ""}};
      if (type == "thinking") block["signature"] = "";
      begin_block(block);
    }
    blocks().back()[type].get_ref<std::string&>() += piece;
    send_delta({{"type", type + "_delta"}, {type, piece}});
  }

  void add_call(const ToolCall& call) {
    begin_block(
        {{"type", "tool_use"}, {"id", call.id}, {"name", call.name}, {"input", Json::object()}});
    inputs_[blocks().size() - 1] = call.arguments;
    send_delta({{"type", "input_json_delta"}, {"partial_json", call.arguments}});
  }

  std::string finish(const Generation& result) {
    if (blocks().empty()) begin_block({{"type", "text"}, {"text", ""}});
    send("content_block_stop", {{"index", blocks().size() - 1}});
    const Json end{
        {"stop_reason", stop_reason_of(result)},
        {"stop_sequence", result.stop_string.empty() ? Json() : Json(result.stop_string)}};
    const Json usage{{"input_tokens", result.prompt_tokens.size() - result.reused_tokens},
                     {"cache_read_input_tokens", result.reused_tokens},
                     {"cache_creation_input_tokens", 0},
                     {"output_tokens", result.tokens.size()}};
    send("message_delta", {{"delta", end}, {"usage", usage}});
    send("message_stop", {});
    message_.update(end);
    message_["usage"] = usage;
    // Arguments that come back in the model's own order find their tokens in the cache.
    OrderedJson whole = message_;
    for (const auto& [index, text] : inputs_)
      whole["content"][index]["input"] = OrderedJson::parse(text);
    return whole.dump();
  }

 private:
  Json& blocks() { return message_["content"]; }

  void send(const std::string& type, Json event) const {
    event["type"] = type;
    if (emit_) emit_({to_text(event), type, type == "message_stop"});
  }

  void send_delta(const Json& delta) {
    send("content_block_delta", {{"index", blocks().size() - 1}, {"delta", delta}});
  }

  void begin_block(const Json& block) {
    if (blocks().empty()) {
      send("message_start", {{"message", message_}});
    } else {
      send("content_block_stop", {{"index", blocks().size() - 1}});
    }
    send("content_block_start", {{"index", blocks().size()}, {"content_block", block}});
    blocks().push_back(block);
  }

  Emit emit_;
  Json message_;
  std::map<std::size_t, std::string> inputs_;  ///< By block.
};

}  // namespace

Answer create_message(Service& service, const Request& request) {
  const Model& model = service.model_for(request, Task::generate);
  Chat chat = read_messages(request);
  GenerateOptions given = read_generate_options(request);
  const Field older(request, "output_format");
  const Field format = older ? older : Field(request, "output_config")["format"];
  given.json_schema = schema_of(format["type"], format["schema"]);

  const auto write = [&, chat = std::move(chat), given](const Emit& emit) {
    MessageWriter writer(model, emit);
    GenerateOptions options = given;
    options.on_text = std::bind_front(&MessageWriter::add_text, &writer, "text");
    if (shows_thinking(request))
      options.on_reasoning = std::bind_front(&MessageWriter::add_text, &writer, "thinking");
    options.on_tool_call = std::bind_front(&MessageWriter::add_call, &writer);
    return writer.finish(service.generate(request, std::move(options), chat.replier(model)));
  };
  return request.flag("stream") ? Answer{.events = write} : Answer{write({})};
}

Answer count_message_tokens(Service& service, const Request& request) {
  const Model& model = service.model_for(request, Task::generate);
  const Chat chat = read_messages(request);
  const std::size_t tokens = model.text_generator->encode_chat(chat.messages, chat.layout).size();
  return {to_text({{"input_tokens", tokens}})};
}

}  // namespace warploom::server
