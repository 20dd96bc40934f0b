#pragma once

// Requests and answers, apart from HTTP.

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "server/api_error.h"
#include "server/form.h"
#include "warploom/reporter.h"

namespace warploom::server {

using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;

/// In strict UTF-8, whatever the strings hold.
std::string to_text(const Json& json);

/// A server-sent event.
struct StreamEvent {
  std::string data;
  std::string name{};
  bool is_last = false;  ///< Clients go on at it, so it waits until their place is free again.
};

/// Whose form a route's errors have.
enum class Dialect { openai, responses, anthropic };

/// Its data is also the body of a response that is no stream.
StreamEvent error_event(const ApiError& error, Dialect dialect);

/// Within the limits on nesting and size that all JSON has here. Null if it is not valid.
Json parse_or_null(std::string_view text);

/// "'NAME' COMPLAINT", with status 400.
[[noreturn]] void refuse(const std::string& name, std::string_view complaint);

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// What is known of a request besides its fields. The log shows this alone, so it has none of the
/// client's text.
struct Record {
  Clock::time_point start = Clock::now();
  std::function<bool()> client_left;
  std::function<void()> keep_alive = [] {};  ///< Only for the thread that answers.
  std::string model;
  std::map<std::string, double> work;
};

/// The fields of a JSON object or of a form. One that is null counts as absent, and one of the
/// wrong type or out of range is refused by name.
class Request {
 public:
  Request(std::string json_text, Record& record);
  Request(std::vector<FormPart> form, Record& record);

  const Json* find(const std::string& name) const;
  const Json& require(const std::string& name) const;

  /// The text of the value at a JSON pointer, with its members in the order that they came in. A
  /// model writes the properties of a schema in that order.
  std::string as_written(const std::string& pointer) const;

  /// Texts are for settings and short prompts, and one of more than 128 KiB is refused.
  std::optional<std::string> text(const std::string& name) const;
  std::string required_text(const std::string& name) const;

  /// One string, or a list of them.
  std::vector<std::string> texts(const std::string& name) const;

  /// The first word is the default.
  std::string choice(const std::string& name, const std::vector<std::string>& words) const;

  std::optional<double> number(const std::string& name, double lowest, double highest) const;
  std::optional<std::int64_t> integer(const std::string& name, std::int64_t lowest,
                                      std::int64_t highest) const;
  bool flag(const std::string& name, bool fallback = false) const;

  /// The field "seed", or a fresh one if that is absent or -1.
  std::uint64_t seed() const;

  /// Refuses a setting that is not implemented, unless it is absent, empty or
  /// `neutral`.
  void forbid(const std::string& name, const Json& neutral = {}) const;
  void forbid_all(std::initializer_list<const char*> names, const Json& neutral = {}) const;

  std::vector<const FormPart*> files(const std::string& name) const;
  const FormPart& file(const std::string& name) const;
  bool has_files() const { return !files_.empty(); }

  Record& record() const { return *record_; }
  bool client_left() const { return record_->client_left(); }
  void throw_if_client_left() const;

  /// Ends the work that reports to it once the client has left.
  Reporter reporter(const Reporter& log) const;

 private:
  /// A form has only strings, so there they are parsed.
  std::optional<Json> scalar(const std::string& name) const;

  Json fields_ = Json::object();
  std::string json_text_;
  mutable std::optional<OrderedJson> in_order_;
  std::vector<FormPart> files_;
  bool is_form_;
  Record* record_;
};

/// Does not wait for the client.
using Emit = std::function<void(StreamEvent)>;

using Headers = std::vector<std::pair<std::string, std::string>>;

/// A body, or the work that makes a stream of events.
struct Answer {
  std::string body;
  std::string content_type = "application/json";
  std::function<void(const Emit&)> events;
  Headers headers{};
};

}  // namespace warploom::server
