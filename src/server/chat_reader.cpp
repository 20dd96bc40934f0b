#include "server/chat_reader.h"

#include <fmt/format.h>

#include "base/base64.h"
#include "server/text_fields.h"
#include "warploom/error.h"

namespace warploom::server {
namespace {

// Of one image, and of all in a request.
constexpr std::int64_t most_pixels = 1 << 26, most_pixels_in_all = 1 << 28;

const Json absent;

}  // namespace

Field::Field(const Request& request, const std::string& name)
    : request_(&request),
      value_(request.find(name) != nullptr ? request.find(name) : &absent),
      pointer_("/" + name),
      label_(name) {}

Field Field::inner(const Json& value, const std::string& key, const std::string& label) const {
  Field field = *this;
  field.value_ = &value;
  field.pointer_ += "/" + key;
  field.label_ += label;
  return field;
}

Field Field::operator[](const std::string& key) const {
  if (*this && !value_->is_object()) refuse("must be an object");
  return inner(member(*value_, key.c_str()), key, "." + key);
}

std::vector<Field> Field::items() const {
  if (*this && !value_->is_array()) refuse("must be a list");
  std::vector<Field> all;
  for (const Json& item : *value_)
    all.push_back(inner(item, std::to_string(all.size()), fmt::format("[{}]", all.size())));
  return all;
}

const std::string& Field::text() const {
  if (!value_->is_string()) refuse(*this ? "must be a string" : "is required");
  return value_->get_ref<const std::string&>();
}

bool Field::flag() const {
  if (*this && !value_->is_boolean()) refuse("must be true or false");
  return *value_ == true;
}

std::string Field::object_text() const {
  if (!value_->is_object()) refuse("must be an object");
  return request_->as_written(pointer_);
}

void Field::refuse(std::string_view complaint) const {
  throw ApiError(400, fmt::format("'{}' {}", label_, complaint), {},
                 label_.substr(0, label_.find_first_of(".[")));
}

ChatMessage& ChatBuilder::begin_message(const std::string& role) {
  const std::string known = role == "developer" ? "system" : role;
  if (known != "system" || chat.messages.empty() || chat.messages.back().role != known)
    chat.messages.push_back({known, ""});
  return chat.messages.back();
}

ChatMessage& ChatBuilder::assistant() {
  const bool has_begun = !chat.messages.empty() && chat.messages.back().role == "assistant";
  return has_begun ? chat.messages.back() : begin_message("assistant");
}

void ChatBuilder::add_text(const std::string& text) {
  ChatMessage& message = chat.messages.back();
  if (message.content.size() > (message.images.empty() ? 0 : message.images.back().at))
    message.content += '\n';
  message.content += text;
}

void ChatBuilder::add_image(const Field& base64) { add_image(base64, base64.text()); }

void ChatBuilder::add_image_url(const Field& url) {
  constexpr std::string_view encoding = ";base64,";
  const std::string_view text = url.text();
  const std::size_t at = text.find(encoding);
  if (!text.starts_with("data:") || at == std::string_view::npos)
    url.refuse(
        "must be a data URL in base64, such as data:image/png;base64,...; this server fetches "
        "nothing");
  add_image(url, text.substr(at + encoding.size()));
}

void ChatBuilder::add_image(const Field& field, std::string_view base64) {
  const std::optional<std::string> bytes = from_base64(base64);
  if (!bytes) field.refuse("is not valid base64");
  ChatMessage& message = chat.messages.back();
  try {
    const Image image = decode_image(*bytes, {.max_pixels = most_pixels});
    pixels_ += std::int64_t{image.width()} * image.height();
    message.images.push_back({image, message.content.size()});
  } catch (const Error& error) {
    field.refuse(fmt::format("cannot be read: {}", error.what()));
  }
  if (pixels_ > most_pixels_in_all)
    field.refuse(fmt::format("brings the images to more than {} pixels", most_pixels_in_all));
}

void ChatBuilder::add_tool(const Field& definition, const Field& parameters) {
  Tool tool{.name = definition["name"].text(),
            .description = definition["description"].text_or_empty(),
            .strict = definition["strict"].flag()};
  if (parameters && parameters.json() != Json::object()) tool.parameters = parameters.object_text();
  chat.layout.tools.push_back(std::move(tool));
}

void ChatBuilder::choose_tool(const Field& choice) {
  if (member(choice.json(), "type") == "function") {
    chat.layout.tool_name = (choice["function"] ? choice["function"] : choice)["name"].text();
  } else if (choice == "none" || choice == "required") {
    chat.layout.tool_choice = choice == "none" ? ToolChoice::none : ToolChoice::required;
  } else if (choice && choice != "auto") {
    choice.refuse("must be auto, none or required, or name a function");
  }
}

std::optional<std::string> schema_of(const Field& type, const Field& schema) {
  if (!type || type == "text") return std::nullopt;
  if (type == "json_object") return R"({"type": "object"})";
  if (type != "json_schema") type.refuse("must be text, json_object or json_schema");
  return schema.object_text();
}

}  // namespace warploom::server
