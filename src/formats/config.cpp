#include "warploom/config.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/fail.h"
#include "base/utf8.h"
#include "formats/json.h"
#include "formats/limits.h"

namespace warploom {

using nlohmann::json;

struct formats::ConfigNode {
  std::shared_ptr<const json> object;  ///< Points into the whole tree, and keeps it alive.
  std::string origin;
  std::string prefix;  ///< The keys that lead here, such as "text_config.".
};

namespace {

using formats::ConfigNode;

/// One value of a config, with what an error must say about it.
class Value {
 public:
  Value(const ConfigNode& node, std::string_view key) : node_(node), name_(key) {
    const auto found = node.object->find(name_);
    if (found == node.object->end() || found->is_null()) {
      fail(ErrorKind::bad_data, "{} has no \"{}{}\"", node.origin, node.prefix, key);
    }
    value_ = &*found;
  }

  bool is_list() const { return value_->is_array(); }

  std::int64_t integer() const {
    if (value_->is_number_float()) {
      // Some writers give whole numbers as 4096.0 or 1e6.
      const double whole = number();
      require(whole == std::trunc(whole) && std::abs(whole) <= 0x1p53, "an integer");
      return static_cast<std::int64_t>(whole);
    }
    require(value_->is_number_integer(), "an integer");
    require(!value_->is_number_unsigned() ||
                value_->get<std::uint64_t>() <= std::numeric_limits<std::int64_t>::max(),
            "an integer below 2^63");
    return value_->get<std::int64_t>();
  }

  std::vector<std::int64_t> integers() const { return list(&Value::integer); }

  /// The pairs of "forced_decoder_ids" have a null where no token is forced.
  std::int64_t id() const { return value_->is_null() ? -1 : integer(); }
  std::vector<std::int64_t> ids() const { return list(&Value::id); }

  double number() const {
    require(value_->is_number(), "a number");
    require(std::isfinite(value_->get<double>()), "finite");  // GGUF can hold any float.
    return value_->get<double>();
  }

  /// In JSON, an infinity is written as {"__float__": "Infinity"}.
  double bound() const {
    if (value_->is_number()) return value_->get<double>();
    constexpr double infinity = std::numeric_limits<double>::infinity();
    if (*value_ == json{{"__float__", "Infinity"}}) return infinity;
    return *value_ == json{{"__float__", "-Infinity"}} ? -infinity : number();
  }

  bool boolean() const {
    require(value_->is_boolean(), "true or false");
    return value_->get<bool>();
  }

  std::string string() const {
    require(value_->is_string(), "a string");
    return value_->get<std::string>();
  }

  Config object() const {
    require(value_->is_object(), "an object");
    return Config(std::make_shared<ConfigNode>(
        ConfigNode{{node_.object, value_}, node_.origin, node_.prefix + name() + "."}));
  }

  template <typename T>
  std::vector<T> list(T (Value::*convert)() const) const {
    require(is_list(), "a list");
    std::vector<T> items;
    Value item = *this;
    for (const json& element : *value_) {
      item.value_ = &element;
      item.index_ = items.size();
      items.push_back((item.*convert)());
    }
    return items;
  }

 private:
  void require(bool holds, std::string_view expected) const {
    if (holds) return;
    constexpr std::size_t longest = 60;
    std::string actual = value_->is_number_float()
                             ? fmt::format("{}", value_->get<double>())
                             : value_->dump(-1, ' ', false, json::error_handler_t::replace);
    if (actual.size() > longest) actual = repair_utf8(actual.substr(0, longest)) + "...";
    fail(ErrorKind::bad_data, "{}: \"{}{}\" must be {}, but is {}", node_.origin, node_.prefix,
         name(), expected, actual);
  }

  std::string name() const { return index_ ? fmt::format("{}[{}]", name_, *index_) : name_; }

  const ConfigNode& node_;
  std::string name_;
  std::optional<std::size_t> index_;  ///< In the list that `name_` names.
  const json* value_ = nullptr;
};

json abridged(const json& value) {
  constexpr std::size_t most_items = 64, most_bytes = 200, shown_items = 4;
  if (value.is_string() && value.get_ref<const std::string&>().size() > most_bytes) {
    const auto& text = value.get_ref<const std::string&>();
    return fmt::format("{}... ({} bytes)", text.substr(0, most_bytes / 4), text.size());
  }
  if (!value.is_structured()) return value;
  const bool is_long = value.is_array() && value.size() > most_items;
  json result = is_long ? json(json::array_t(value.begin(), value.begin() + shown_items)) : value;
  for (json& item : result) item = abridged(item);
  if (is_long) result.push_back(fmt::format("... ({} items)", value.size()));
  return result;
}

}  // namespace

Config formats::to_config(json value, std::string origin) {
  if (!value.is_object()) {
    fail(ErrorKind::bad_data, "{} must hold a JSON object, but holds a JSON {}", origin,
         value.type_name());
  }
  return Config(std::make_shared<ConfigNode>(
      ConfigNode{std::make_shared<json>(std::move(value)), std::move(origin), ""}));
}

Config::Config() : Config(formats::to_config(json::object(), "the config")) {}

Config Config::read(const std::filesystem::path& path) {
  return parse(formats::read_model_text(path), path.string());
}

Config Config::parse(std::string_view json, std::string origin) {
  nlohmann::json tree = formats::parse_settings(json, origin);
  return formats::to_config(std::move(tree), std::move(origin));
}

const std::string& Config::origin() const { return node_->origin; }

std::string Config::summary() const {
  return abridged(*node_->object).dump(2, ' ', false, json::error_handler_t::replace);
}

bool Config::contains(std::string_view key) const {
  const auto found = node_->object->find(std::string(key));
  return found != node_->object->end() && !found->is_null();
}

bool Config::is_null(std::string_view key) const {
  return node_->object->contains(std::string(key)) && !contains(key);
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : node_->object->get_ref<const json::object_t&>()) {
    if (!value.is_null()) keys.push_back(key);
  }
  return keys;
}

std::int64_t Config::integer(std::string_view key) const { return Value(*node_, key).integer(); }

std::int64_t Config::integer(std::string_view key, std::int64_t fallback) const {
  return contains(key) ? integer(key) : fallback;
}

double Config::number(std::string_view key) const { return Value(*node_, key).number(); }

double Config::number(std::string_view key, double fallback) const {
  return contains(key) ? number(key) : fallback;
}

bool Config::boolean(std::string_view key) const { return Value(*node_, key).boolean(); }

bool Config::boolean(std::string_view key, bool fallback) const {
  return contains(key) ? boolean(key) : fallback;
}

std::string Config::string(std::string_view key) const { return Value(*node_, key).string(); }

std::string Config::string(std::string_view key, std::string_view fallback) const {
  return contains(key) ? string(key) : std::string(fallback);
}

std::vector<std::int64_t> Config::integers(std::string_view key) const {
  const Value value(*node_, key);
  return value.is_list() ? value.list(&Value::integer) : std::vector{value.integer()};
}

std::vector<std::int64_t> Config::integers(std::string_view key,
                                           std::vector<std::int64_t> fallback) const {
  return contains(key) ? integers(key) : std::move(fallback);
}

std::vector<std::vector<std::int64_t>> Config::integer_lists(std::string_view key) const {
  return Value(*node_, key).list(&Value::ids);
}

std::vector<double> Config::numbers(std::string_view key) const {
  return Value(*node_, key).list(&Value::bound);
}

std::vector<std::string> Config::strings(std::string_view key) const {
  const Value value(*node_, key);
  return value.is_list() ? value.list(&Value::string) : std::vector{value.string()};
}

std::vector<std::string> Config::strings(std::string_view key,
                                         std::vector<std::string> fallback) const {
  return contains(key) ? strings(key) : std::move(fallback);
}

Config Config::object(std::string_view key) const { return Value(*node_, key).object(); }

std::vector<Config> Config::objects(std::string_view key) const {
  return Value(*node_, key).list(&Value::object);
}

}  // namespace warploom
