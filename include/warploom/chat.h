#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/image.h"
#include "warploom/tokenizer.h"

namespace warploom {

namespace text {
struct ToolSupport;
}

struct ChatImage {
  Image image;
  std::size_t at = 0;  ///< The bytes of the message's content that come before it.
};

/// A function that the model may ask the caller to run. See docs/guides/tools.md.
struct Tool {
  std::string name;
  std::string description{};
  std::string parameters = R"({"type": "object", "properties": {}})";  ///< A JSON schema.
  bool strict = false;  ///< Holds the arguments of every call to the schema.
};

struct ToolCall {
  std::string id{};
  std::string name;
  std::string arguments;  ///< A JSON object.
};

enum class ToolChoice { automatic, none, required };

struct ChatMessage {
  std::string role;  ///< "system", "user", "assistant" or "tool".
  std::string content;
  std::vector<ChatImage> images{};  ///< In order.

  // The assistant's, as a Generation gave them.
  std::vector<ToolCall> tool_calls{};
  std::string reasoning{};

  std::string tool_call_id{};  ///< The call of which a tool's message is the result.
};

struct ChatOptions {
  /// Ends with the opening of the assistant's turn, for the model to continue.
  bool add_generation_prompt = true;

  /// Further variables that a template may read, such as Qwen3's "enable_thinking".
  std::map<std::string, bool> flags;

  /// Gives the template every content as a list of parts, and not only those with images.
  bool content_in_parts = false;

  /// If `image_mark` is not empty, the template must write it once for each of `image_texts`, which
  /// then take its place. They may spell special tokens.
  std::string image_mark{};
  std::vector<std::string> image_texts{};

  std::vector<Tool> tools{};
  ToolChoice tool_choice = ToolChoice::automatic;
  std::string tool_name{};  ///< If it is not empty, the reply is one call of this tool.
  bool parallel_tool_calls = true;

  /// "none", "low", "medium" or "high"; empty leaves it to the model. Most models know only whether
  /// to reason at all.
  std::string reasoning_effort{};

  /// The last message is the start of the assistant's reply, and the prompt ends within it.
  bool continue_final_message = false;
};

/// Lays a conversation out as a model saw them in training, by the Jinja template that comes with
/// the model. Copies are cheap, and may be used from several threads.
class ChatTemplate {
 public:
  /// From GGUF metadata, chat_template.jinja, chat_template.json or tokenizer_config.json. The
  /// constructor throws if the checkpoint has no template, as base models do not.
  explicit ChatTemplate(const Checkpoint& checkpoint);
  static std::optional<ChatTemplate> find(const Checkpoint& checkpoint);

  /// `tokens` holds the spellings that the template reads, such as {"bos_token", "<s>"}.
  static ChatTemplate parse(std::string_view source,
                            std::map<std::string, std::string> tokens = {});

  /// Throws the template's own message if it objects, as to a role that it does not know.
  std::string render(std::span<const ChatMessage> messages, const ChatOptions& options = {}) const;

  /// The ids of the rendered text. Only the template can write special tokens: their spellings in
  /// the contents of a message stay plain text.
  std::vector<TokenId> encode(const Tokenizer& tokenizer, std::span<const ChatMessage> messages,
                              const ChatOptions& options = {}) const;

 private:
  friend struct text::ToolSupport;

  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace warploom
