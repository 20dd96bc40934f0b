#pragma once

// What the three forms of a chat request have in common.

#include "server/service.h"

namespace warploom::server {

/// A request for the assistant's next message, in the library's terms.
struct Chat {
  /// For Service::generate. This must outlive it.
  auto replier(const Model& model) const {
    return [this, &model](const GenerateOptions& options) {
      return model.text_generator->chat(messages, options, layout);
    };
  }

  std::vector<ChatMessage> messages;
  ChatOptions layout;
};

/// A value in a request. One that is not as it is asked for is refused, with its place.
class Field {
 public:
  Field(const Request& request, const std::string& name);

  Field operator[](const std::string& key) const;
  std::vector<Field> items() const;  ///< None if it is absent.

  explicit operator bool() const { return !value_->is_null(); }
  bool operator==(const char* word) const { return *value_ == word; }
  const Json& json() const { return *value_; }

  const std::string& text() const;
  std::string text_or_empty() const { return *this ? text() : ""; }
  bool flag() const;                ///< False if it is absent.
  std::string object_text() const;  ///< As it was written.

  [[noreturn]] void refuse(std::string_view complaint) const;

 private:
  Field inner(const Json& value, const std::string& key, const std::string& label) const;

  const Request* request_;
  const Json* value_;
  std::string pointer_, label_;
};

class ChatBuilder {
 public:
  /// System messages in a row become one, since many templates take no more.
  ChatMessage& begin_message(const std::string& role);

  /// The last message if it is the assistant's, or else a new one.
  ChatMessage& assistant();

  // These add to the last message. Its texts are joined by line breaks.
  void add_text(const std::string& text);
  void add_image(const Field& base64);
  void add_image_url(const Field& url);

  /// `definition` has the name, the description and the strictness.
  void add_tool(const Field& definition, const Field& parameters);

  /// As OpenAI's two forms have them: "auto", "none", "required", or an object with a name.
  void choose_tool(const Field& choice);

  Chat chat;

 private:
  void add_image(const Field& field, std::string_view base64);

  std::int64_t pixels_ = 0;
};

/// The schema that a format of "text", "json_object" or "json_schema" asks for, if any.
std::optional<std::string> schema_of(const Field& type, const Field& schema);

}  // namespace warploom::server
