#include "server/request.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "base/parse.h"
#include "base/utf8.h"
#include "formats/json.h"
#include "warploom/error.h"

namespace warploom::server {
namespace {

const std::string& short_text(const std::string& name, const Json& value) {
  constexpr std::size_t longest = 128 << 10;
  const auto& text = value.get_ref<const std::string&>();
  if (text.size() > longest) refuse(name, fmt::format("may have at most {} bytes", longest));
  return text;
}

/// Some clients have only floats, and write 40.0.
bool is_whole(const Json& value) {
  if (value.is_number_unsigned()) return std::in_range<std::int64_t>(value.get<std::uint64_t>());
  if (!value.is_number_float()) return value.is_number_integer();
  const double number = value.get<double>();
  return std::abs(number) < 0x1p53 && number == std::floor(number);
}

const char* anthropic_type_of(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

}  // namespace

std::string to_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

StreamEvent error_event(const ApiError& error, Dialect dialect) {
  if (dialect == Dialect::anthropic) {
    // This form has no codes. Agents know by these words that they should shorten the chat.
    const std::string lead = error.code == "context_length_exceeded" ? "prompt is too long: " : "";
    const Json body{{"type", anthropic_type_of(error.status)}, {"message", lead + error.what()}};
    return {to_text({{"type", "error"}, {"error", body}}), "error"};
  }
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const char* type = error.status >= 500   ? "server_error"
                     : error.status == 429 ? "rate_limit_error"
                                           : "invalid_request_error";
  Json body{{"message", error.what()},
            {"type", type},
            {"param", or_null(error.param)},
            {"code", or_null(error.code)}};
  if (dialect == Dialect::openai) return {to_text({{"error", body}})};
  body.update({{"type", "error"}, {"error", body}});
  return {to_text(body), "error"};
}

Json parse_or_null(std::string_view text) {
  try {
    return formats::JsonReader("a field").parse(text);
  } catch (const Error&) {
    return {};
  }
}

void refuse(const std::string& name, std::string_view complaint) {
  throw ApiError(400, fmt::format("'{}' {}", name, complaint), {}, name);
}

Request::Request(std::string json_text, Record& record)
    : json_text_(std::move(json_text)), is_form_(false), record_(&record) {
  try {
    fields_ = formats::JsonReader("the body").parse(json_text_);
  } catch (const Error& error) {
    throw ApiError(400, error.what());
  }
  if (!fields_.is_object()) throw ApiError(400, "the body must be a JSON object");
}

Request::Request(std::vector<FormPart> form, Record& record) : is_form_(true), record_(&record) {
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

std::string Request::as_written(const std::string& pointer) const {
  try {
    if (!in_order_) in_order_ = formats::parse_in_order(json_text_, "the body");
  } catch (const Error& error) {
    throw ApiError(400, error.what());
  }
  return in_order_->at(OrderedJson::json_pointer(pointer)).dump();
}

std::optional<std::string> Request::text(const std::string& name) const {
  return find(name) ? std::optional(required_text(name)) : std::nullopt;
}

std::string Request::required_text(const std::string& name) const {
  const Json& value = require(name);
  if (!value.is_string()) refuse(name, "must be one string");
  return short_text(name, value);
}

std::vector<std::string> Request::texts(const std::string& name) const {
  const Json* value = find(name);
  if (value == nullptr) return {};
  if (value->is_string()) return {short_text(name, *value)};
  if (!value->is_array() ||
      !std::all_of(value->begin(), value->end(), std::mem_fn(&Json::is_string))) {
    refuse(name, "must be a string or a list of strings");
  }
  std::vector<std::string> list;
  for (const Json& item : *value) list.push_back(short_text(name, item));
  return list;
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
  // Python's clients write "True".
  if (is_form_ && value->is_string()) return parse_or_null(to_lower(short_text(name, *value)));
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
  if (!is_whole(*value) || value->get<std::int64_t>() < lowest ||
      value->get<std::int64_t>() > highest) {
    refuse(name, fmt::format("must be a whole number from {} to {}", lowest, highest));
  }
  return value->get<std::int64_t>();
}

bool Request::flag(const std::string& name, bool fallback) const {
  const std::optional<Json> value = scalar(name);
  if (value && !value->is_boolean()) refuse(name, "must be true or false");
  return value ? value->get<bool>() : fallback;
}

std::uint64_t Request::seed() const {
  using Limits = std::numeric_limits<std::int64_t>;
  const std::int64_t given = integer("seed", Limits::min(), Limits::max()).value_or(-1);
  return given == -1 ? std::random_device()() : given;
}

void Request::forbid(const std::string& name, const Json& neutral) const {
  const Json* value = find(name);
  const bool is_neutral = value == nullptr || value->empty() || *value == neutral ||
                          *value == Json("") ||
                          (is_form_ && !neutral.is_null() && *scalar(name) == neutral);
  if (is_neutral && files(name).empty()) return;
  throw ApiError(400, fmt::format("'{}' is not supported; leave it out", name),
                 "unsupported_parameter", name);
}

void Request::forbid_all(std::initializer_list<const char*> names, const Json& neutral) const {
  for (const char* name : names) forbid(name, neutral);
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
