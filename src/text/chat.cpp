#include "warploom/chat.h"

#include <algorithm>
#include <mutex>

#include "base/fail.h"
#include "text/chat_source.h"
#include "text/chat_turns.h"
#include "text/chat_variables.h"
#include "text/gguf_import.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/parser.h"
#include "text/tokenizer_parts.h"
#include "text/vocabulary_files.h"

namespace warploom {

namespace jinja = text::jinja;

namespace {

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
      : origin(std::move(name)),
        roles(std::move(tokens)),
        body(jinja::parse(source, origin)),
        own_format(text::find_tool_format(source)) {}

  const text::ToolSupport& tool_support() const {
    std::call_once(probing, [this] {
      probed = text::ToolSupport::probe(
          own_format, [this](auto&&... chat) { return std::string(render(chat...).bytes()); });
    });
    return probed;
  }

  text::MarkedText render(std::span<const ChatMessage> messages, const ChatOptions& options) const {
    if (options.continue_final_message) return render_unfinished(messages, options);
    try {
      if (options.tools.empty() && text::is_plain_dialogue(messages))
        return render(messages, options, {.shows_results = true});
    } catch (const Error&) {
      if (messages.empty() || messages[0].role != "system" || tool_support().shows_system) throw;
    }
    return render(messages, options, tool_support());
  }

  /// Only the template knows what comes before an answer, so the prompt is cut where that ends.
  text::MarkedText render_unfinished(std::span<const ChatMessage> messages,
                                     ChatOptions options) const {
    if (messages.empty() || messages.back().role != "assistant" ||
        !messages.back().tool_calls.empty())
      reject("only a last message that is the assistant's, and has no calls, can be continued");
    constexpr std::string_view mark = "TheReplyGoesOnHere";
    std::vector<ChatMessage> marked(messages.begin(), messages.end());
    marked.back().content += mark;
    options.continue_final_message = options.add_generation_prompt = false;
    const text::MarkedText whole = render(marked, options);
    const std::size_t end = whole.bytes().rfind(mark);
    if (end == std::string_view::npos) reject("{} does not show the message to continue", origin);
    return whole.slice(0, end);
  }

  text::MarkedText render(std::span<const ChatMessage> messages, const ChatOptions& options,
                          const text::ToolSupport& support) const {
    jinja::Variables variables = text::chat_variables(messages, options, support);
    for (const auto& [role, name] : roles) variables.try_emplace(role, jinja::Value::text(name));
    const text::MarkedText rendered = jinja::evaluate(body, std::move(variables), origin);
    return options.image_mark.empty() ? rendered : with_image_texts(rendered, options);
  }

  std::string origin;
  text::TokenRoles roles;
  jinja::Body body;
  const text::ToolFormat* own_format;
  mutable std::once_flag probing;
  mutable text::ToolSupport probed;
};

const text::ToolSupport& text::ToolSupport::of(const ChatTemplate& chat_template) {
  return chat_template.parts_->tool_support();
}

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
