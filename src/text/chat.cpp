#include "warploom/chat.h"

#include <algorithm>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/chat_source.h"
#include "text/gguf_import.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/parser.h"
#include "text/tokenizer_parts.h"
#include "text/vocabulary_files.h"

namespace warploom {

namespace jinja = text::jinja;

namespace {

/// Templates build special tokens from roles, as in "<|" + role + "|>". Only a word may do that.
text::MarkedText marked_role(std::string_view role) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || c == '_'; };
  return text::MarkedText(role, !std::ranges::all_of(role, is_letter));
}

jinja::List parts_of(const ChatMessage& message) {
  using jinja::Value;
  jinja::List parts;
  std::size_t done = 0;
  const auto add_text_until = [&](std::size_t end) {
    const std::string_view content = message.content;
    if (end < done || end > content.size() || !is_utf8(content.substr(done, end - done))) {
      reject("an image is at byte {} of its message, which is out of order or no place in the text",
             end);
    }
    if (end == done && !(parts.empty() && message.images.empty())) return;
    parts.emplace_back(jinja::Members{
        {Value::text("type"), Value::text("text")},
        {Value::text("text"), text::MarkedText(content.substr(done, end - done), true)}});
    done = end;
  };
  for (const ChatImage& image : message.images) {
    add_text_until(image.at);
    parts.emplace_back(jinja::Members{{Value::text("type"), Value::text("image")}});
  }
  add_text_until(message.content.size());
  return parts;
}

/// This comes before tokenizing, since an image's text may merge with what is around it.
text::MarkedText with_image_texts(const text::MarkedText& rendered, const ChatOptions& options) {
  const std::string& mark = options.image_mark;
  const std::string_view bytes = rendered.bytes();
  text::MarkedText result;
  std::size_t done = 0, places = 0;
  for (std::size_t at = bytes.find(mark); at != bytes.npos; at = bytes.find(mark, at + 1)) {
    if (at < done || rendered.has_plain(at, mark.size())) continue;
    if (places++ >= options.image_texts.size()) continue;
    result.append(rendered.slice(done, at - done));
    result.append(text::MarkedText(options.image_texts[places - 1]));
    done = at + mark.size();
  }
  if (places != options.image_texts.size()) {
    reject("the chat has {} images, and the model's template gives a place to {}",
           options.image_texts.size(), places);
  }
  result.append(rendered.slice(done));
  return result;
}

}  // namespace

struct ChatTemplate::Parts {
  Parts(std::string_view source, std::string name, text::TokenRoles tokens)
      : origin(std::move(name)), roles(std::move(tokens)), body(jinja::parse(source, origin)) {}

  text::MarkedText render(std::span<const ChatMessage> messages, const ChatOptions& options) const {
    jinja::List list;
    for (const ChatMessage& message : messages) {
      const auto& [role, content, images] = message;
      if (!is_utf8(role) || !is_utf8(content)) {
        reject("message {} of the chat is not valid UTF-8", list.size() + 1);
      }
      list.emplace_back(jinja::Members{
          {jinja::Value::text("role"), marked_role(role)},
          {jinja::Value::text("content"), options.content_in_parts || !images.empty()
                                              ? jinja::Value(parts_of(message))
                                              : jinja::Value(text::MarkedText(content, true))}});
    }
    jinja::Variables variables{{"tools", jinja::None{}}, {"documents", jinja::None{}}};
    for (const auto& [role, name] : roles) variables[role] = jinja::Value::text(name);
    for (const auto& [name, flag] : options.flags) variables[name] = flag;
    variables["add_generation_prompt"] = options.add_generation_prompt;
    variables["messages"] = std::move(list);
    const text::MarkedText rendered = jinja::evaluate(body, std::move(variables), origin);
    return options.image_mark.empty() ? rendered : with_image_texts(rendered, options);
  }

  std::string origin;
  text::TokenRoles roles;
  jinja::Body body;
};

ChatTemplate::ChatTemplate(const Checkpoint& checkpoint) {
  const std::optional<ChatTemplate> found = find(checkpoint);
  if (!found) {
    fail(ErrorKind::not_found,
         "{} has no chat template; it may be a base model, which continues raw text",
         checkpoint.name());
  }
  parts_ = found->parts_;
}

std::optional<ChatTemplate> ChatTemplate::find(const Checkpoint& checkpoint) {
  const std::optional<text::ChatSource> source = text::find_chat_source(checkpoint);
  if (!source) return std::nullopt;
  const std::optional<Config> metadata = text::gguf_with_tokenizer(checkpoint);
  return ChatTemplate(std::make_shared<Parts>(
      source->text, "the chat template in " + source->origin,
      metadata ? text::read_gguf_roles(*metadata) : text::read_token_roles(checkpoint)));
}

ChatTemplate ChatTemplate::parse(std::string_view source,
                                 std::map<std::string, std::string> tokens) {
  return ChatTemplate(std::make_shared<Parts>(source, "the chat template", std::move(tokens)));
}

std::string ChatTemplate::render(std::span<const ChatMessage> messages,
                                 const ChatOptions& options) const {
  return std::string(parts_->render(messages, options).bytes());
}

std::vector<TokenId> ChatTemplate::encode(const Tokenizer& tokenizer,
                                          std::span<const ChatMessage> messages,
                                          const ChatOptions& options) const {
  std::vector<TokenId> ids;
  tokenizer.parts_->encode(parts_->render(messages, options), ids, /*will_recur=*/true);
  return ids;
}

}  // namespace warploom
