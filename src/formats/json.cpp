#include "formats/json.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "base/fail.h"
#include "base/utf8.h"
#include "formats/lfs_pointer.h"
#include "formats/limits.h"

namespace warploom::formats {

using nlohmann::json;

namespace {

/// Python writes Infinity, -Infinity and NaN bare, which is not JSON. This tags them, as newer
/// versions of transformers do.
std::string with_floats_tagged(std::string_view text) {
  if (text.find("Infinity") == text.npos && text.find("NaN") == text.npos) return std::string(text);
  std::string tagged;
  bool in_string = false;
  while (!text.empty()) {
    const std::size_t before = text.size();
    for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
      if (in_string || !text.starts_with(word)) continue;
      tagged.append(R"({"__float__":")").append(word).append("\"}");
      text.remove_prefix(word.size());
    }
    if (text.size() != before) continue;
    const std::string_view next = text.substr(0, in_string && text[0] == '\\' ? 2 : 1);
    if (next == "\"") in_string = !in_string;
    tagged += next;
    text.remove_prefix(next.size());
  }
  return tagged;
}

}  // namespace

/// Receives the parser's events. Returning true tells the parser to go on.
class JsonReader::Events {
 public:
  Events(JsonReader& reader, json& root) : reader_(reader), root_(root) {}

  bool null() { return scalar(nullptr); }
  bool boolean(bool value) { return scalar(value); }
  bool number_integer(std::int64_t value) {
    return is_taken(static_cast<double>(value)) || scalar(value);
  }
  bool number_float(double value, const std::string& /*spelling*/) {
    return is_taken(value) || scalar(value);
  }
  bool binary(json::binary_t& /*value*/) { return false; }

  bool number_unsigned(std::uint64_t value) {
    if (diverted_depth_ == 0) return scalar(value);
    reader_.take_count(key_, value);
    return true;
  }
  bool string(std::string& text) {
    if (diverted_depth_ == 0) return scalar(std::move(text));
    reader_.take_string(text, diverted_depth_);
    return true;
  }
  bool key(std::string& text) {
    key_ = text;
    return true;
  }

  bool start_object(std::size_t /*size*/) { return open(json::value_t::object); }
  bool start_array(std::size_t /*size*/) { return open(json::value_t::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                   const json::exception& error) {
    const std::string_view message = error.what();  // Starts with "[<the library's error id>] ".
    fail(ErrorKind::bad_data, "{} is not valid JSON: {}", reader_.origin_,
         repair_utf8(message.substr(message.find(' ') + 1, 200)));
  }

 private:
  static constexpr std::size_t max_depth = 64;
  static constexpr std::size_t longest_key_in_path = 32;

  struct Container {
    json* value;
    std::string path;
  };

  json& insert(json value) {
    if (++values_ > max_entries) {
      fail(ErrorKind::unsupported, "{} holds more than {} JSON values, which is the limit",
           reader_.origin_, max_entries);
    }
    if (open_.empty()) return root_ = std::move(value);
    json& parent = *open_.back().value;
    return parent.is_array() ? parent.emplace_back(std::move(value))
                             : parent[key_] = std::move(value);
  }

  bool is_taken(double value) { return diverted_depth_ > 0 && reader_.take_number(value); }

  bool scalar(json value) {
    if (diverted_depth_ > 0) {
      fail(ErrorKind::bad_data, "{}: the table \"{}\" holds {}, which does not belong there",
           reader_.origin_, open_.back().path, value.dump());
    }
    insert(std::move(value));
    return true;
  }

  std::string next_path() const {
    if (open_.empty()) return {};
    const Container& parent = open_.back();
    if (parent.value->is_array()) return parent.path + "[]";
    // Every container inside copies the path, so it must stay short.
    return parent.path + (parent.path.empty() ? "" : ".") + key_.substr(0, longest_key_in_path);
  }

  bool open(json::value_t kind) {
    if (open_.size() + diverted_depth_ >= max_depth) {
      fail(ErrorKind::bad_data, "{} nests more than {} levels deep", reader_.origin_, max_depth);
    }
    if (diverted_depth_ > 0) {
      ++diverted_depth_;
      return true;
    }
    std::string path = next_path();
    if (reader_.diverts(path)) diverted_depth_ = 1;
    open_.push_back({&insert(kind), std::move(path)});
    return true;
  }

  bool close() {
    if (diverted_depth_ > 0) --diverted_depth_;
    if (diverted_depth_ == 0) open_.pop_back();
    return true;
  }

  JsonReader& reader_;
  json& root_;
  std::vector<Container> open_;
  std::string key_;
  std::size_t values_ = 0;
  int diverted_depth_ = 0;
};

json JsonReader::parse(std::string_view text) {
  refuse_lfs_pointer(text, origin_);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail(ErrorKind::bad_data, "{} is in UTF-16; save it as UTF-8", origin_);
  }
  // On an error, the parser spells out every line break since the last string or number, slowly.
  constexpr std::size_t block = 1 << 20;
  for (std::size_t at = 0; at + block <= text.size(); at += block) {
    const std::string_view part = text.substr(at, block);
    if (part.find_first_of("\"0123456789") == part.npos &&
        part.find_first_of("\n\r\t") != part.npos) {
      fail(ErrorKind::bad_data, "{} has a mebibyte without a string or a number", origin_);
    }
  }
  json root;
  Events events(*this, root);
  json::sax_parse(text.data(), text.data() + text.size(), &events);
  return root;
}

nlohmann::ordered_json parse_in_order(std::string_view text, const std::string& origin) {
  // Each member that is added is compared with all the earlier ones.
  constexpr std::size_t most_members = 4096;
  const json tree = JsonReader(origin).parse(text);
  for (std::vector<const json*> due{&tree}; !due.empty();) {
    const json& value = *due.back();
    due.pop_back();
    if (value.is_object() && value.size() > most_members)
      fail(ErrorKind::bad_data, "{} has an object of more than {} members", origin, most_members);
    for (const json& part : value) {
      if (part.is_structured()) due.push_back(&part);
    }
  }
  return nlohmann::ordered_json::parse(text);
}

json parse_settings(std::string_view text, const std::string& origin) {
  return JsonReader(origin).parse(with_floats_tagged(text));
}

json read_settings(const std::filesystem::path& path) {
  return parse_settings(read_model_text(path), path.string());
}

}  // namespace warploom::formats
