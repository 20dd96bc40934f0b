#include "server/request.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <random>

#include "base/utf8.h"

namespace warploom::server {

std::string to_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string ApiError::body() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const char* type = status >= 500   ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  return to_text({{"error",
                   {{"message", what()},
                    {"type", type},
                    {"param", or_null(param)},
                    {"code", or_null(code)}}}});
}

void refuse(const std::string& name, std::string_view complaint) {
  throw ApiError(400, fmt::format("'{}' {}", name, complaint), {}, name);
}

Request::Request(const std::string& json_text, std::function<bool()> client_left)
    : is_form_(false), client_left_(std::move(client_left)) {
  try {
    fields_ = Json::parse(json_text);
  } catch (const Json::exception& error) {
    throw ApiError(400,
                   fmt::format("the body is not valid JSON: {:.300}", repair_utf8(error.what())));
  }
  if (!fields_.is_object()) throw ApiError(400, "the body must be a JSON object");
}

Request::Request(std::vector<FormPart> form, std::function<bool()> client_left)
    : is_form_(true), client_left_(std::move(client_left)) {
  for (FormPart& part : form) {
    if (part.name.ends_with("[]")) part.name.resize(part.name.size() - 2);
    if (!part.filename.empty()) {
      files_.push_back(std::move(part));
      continue;
    }
    if (!is_utf8(part.content)) refuse(part.name, "must be UTF-8 text, or a file with a name");
    Json& field = fields_[part.name];
    if (field.is_string()) field = Json::array({field});
    if (field.is_array()) {
      field.push_back(std::move(part.content));
    } else {
      field = std::move(part.content);
    }
  }
}

const Json* Request::find(const std::string& name) const {
  const auto found = fields_.find(name);
  return found == fields_.end() || found->is_null() ? nullptr : &*found;
}

const Json& Request::require(const std::string& name) const {
  const Json* value = find(name);
  if (value == nullptr) refuse(name, "is required");
  return *value;
}

std::optional<std::string> Request::text(const std::string& name) const {
  return find(name) ? std::optional(required_text(name)) : std::nullopt;
}

std::string Request::required_text(const std::string& name) const {
  const Json& value = require(name);
  if (!value.is_string()) refuse(name, "must be one string");
  return value.get<std::string>();
}

std::vector<std::string> Request::texts(const std::string& name) const {
  const Json* value = find(name);
  if (value == nullptr) return {};
  if (value->is_string()) return {value->get<std::string>()};
  if (!value->is_array() ||
      !std::all_of(value->begin(), value->end(), std::mem_fn(&Json::is_string))) {
    refuse(name, "must be a string or a list of strings");
  }
  return value->get<std::vector<std::string>>();
}

std::string Request::choice(const std::string& name, const std::vector<std::string>& words) const {
  std::string word = text(name).value_or(words.front());
  if (std::ranges::count(words, word) == 0) {
    refuse(name, fmt::format("must be one of: {}", fmt::join(words, ", ")));
  }
  return word;
}

std::optional<Json> Request::scalar(const std::string& name) const {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (is_form_ && value->is_string()) return Json::parse(value->get<std::string>(), nullptr, false);
  return value->is_primitive() ? *value : Json();
}

std::optional<double> Request::number(const std::string& name, double lowest,
                                      double highest) const {
  const std::optional<Json> value = scalar(name);
  if (!value) return std::nullopt;
  if (!value->is_number() || value->get<double>() < lowest || value->get<double>() > highest) {
    refuse(name, fmt::format("must be a number from {} to {}", lowest, highest));
  }
  return value->get<double>();
}

std::optional<std::int64_t> Request::integer(const std::string& name, std::int64_t lowest,
                                             std::int64_t highest) const {
  const std::optional<Json> value = scalar(name);
  if (!value) return std::nullopt;
  const bool fits = value->is_number_unsigned()
                        ? std::in_range<std::int64_t>(value->get<std::uint64_t>())
                        : value->is_number_integer();
  if (!fits || value->get<std::int64_t>() < lowest || value->get<std::int64_t>() > highest) {
    refuse(name, fmt::format("must be a whole number from {} to {}", lowest, highest));
  }
  return value->get<std::int64_t>();
}

bool Request::flag(const std::string& name) const {
  const std::optional<Json> value = scalar(name);
  if (value && !value->is_boolean()) refuse(name, "must be true or false");
  return value && value->get<bool>();
}

std::uint64_t Request::seed() const {
  using Limits = std::numeric_limits<std::int64_t>;
  const std::optional<std::int64_t> given = integer("seed", Limits::min(), Limits::max());
  return given ? *given : std::random_device()();
}

void Request::forbid(const std::string& name, const Json& neutral) const {
  const Json* value = find(name);
  const bool is_neutral = value == nullptr || value->empty() || *value == neutral ||
                          (is_form_ && *value == Json(neutral.dump()));
  if (is_neutral && files(name).empty()) return;
  throw ApiError(400, fmt::format("'{}' is not supported; leave it out", name),
                 "unsupported_parameter", name);
}

std::vector<const FormPart*> Request::files(const std::string& name) const {
  std::vector<const FormPart*> found;
  for (const FormPart& part : files_) {
    if (part.name == name) found.push_back(&part);
  }
  return found;
}

const FormPart& Request::file(const std::string& name) const {
  const std::vector<const FormPart*> found = files(name);
  if (found.size() != 1) refuse(name, "must be one file, uploaded as multipart/form-data");
  return *found.front();
}

void Request::throw_if_client_left() const {
  if (client_left()) throw ApiError(status_client_left, "the client closed the connection");
}

Reporter Request::reporter(const Reporter& log) const {
  return {log.on_warning, [this](const Progress&) { throw_if_client_left(); }};
}

}  // namespace warploom::server
