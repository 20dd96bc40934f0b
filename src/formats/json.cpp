#include "formats/json.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "base/fail.h"
#include "base/utf8.h"
#include "formats/lfs_pointer.h"

namespace warploom::formats {

using nlohmann::json;

/// Receives the parser's events. Returning true tells the parser to go on.
class JsonReader::Events {
 public:
  Events(JsonReader& reader, json& root) : reader_(reader), root_(root) {}

  bool null() { return scalar(nullptr); }
  bool boolean(bool value) { return scalar(value); }
  bool number_integer(std::int64_t value) { return scalar(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return scalar(value); }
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

  struct Container {
    json* value;
    std::string path;
  };

  json& insert(json value) {
    if (open_.empty()) return root_ = std::move(value);
    json& parent = *open_.back().value;
    return parent.is_array() ? parent.emplace_back(std::move(value))
                             : parent[key_] = std::move(value);
  }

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
    return parent.path.empty() ? key_ : parent.path + "." + key_;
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
  int diverted_depth_ = 0;
};

json JsonReader::parse(std::string_view text) {
  refuse_lfs_pointer(text, origin_);
  json root;
  Events events(*this, root);
  json::sax_parse(text.data(), text.data() + text.size(), &events);
  return root;
}

}  // namespace warploom::formats
