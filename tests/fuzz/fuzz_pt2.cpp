// A record's checksum would stop nearly every edit of a file. So an input that is not a zip is an
// object with the JSON of its records, and edits are made to that tree.

#include <minizip/zip.h>

#include <nlohmann/json.hpp>
#include <random>

#include "base/files.h"
#include "formats/torch/archive.h"
#include "harness.h"
#include "import/torch/operators.h"

extern "C" std::size_t LLVMFuzzerMutate(  // NOLINT(readability-identifier-naming)
    std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace warploom {
namespace {

using Json = nlohmann::json;

std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// A record that is not JSON is given by its size.
Json unpacked(std::string_view bytes) {
  const std::filesystem::path path = fuzz::put_file("seed.pt2", bytes);
  Json records;
  for (const auto& [name, record] :
       formats::read_archive(path, std::make_shared<const MappedFile>(path))) {
    if (name.ends_with(".json")) records[name] = Json::parse(record.text());
    if (name.find("/weight_") != name.npos) records[name] = record.text().size();
  }
  return records;
}

std::filesystem::path packed(const Json& records) {
  std::filesystem::path path = fuzz::folder() / "packed.pt2";
  zipFile zip = zipOpen(path.c_str(), APPEND_STATUS_CREATE);
  for (const auto& [name, record] : records.items()) {
    const std::string bytes = record.is_number_unsigned()
                                  ? std::string(record.get<std::size_t>() % (1 << 16), '\1')
                                  : text_of(record);
    zipOpenNewFileInZip(zip, ("model/" + name).c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr, 0,
                        0);
    zipWriteInFileInZip(zip, bytes.data(), bytes.size());
    zipCloseFileInZip(zip);
  }
  zipClose(zip, nullptr);
  return path;
}

using Places = std::vector<std::pair<std::string, Json*>>;

/// Each value, with the nearest key above it.
void add_places(const std::string& key, Json& value, Places& places) {
  if (key == "metadata") return;
  places.emplace_back(key, &value);
  if (value.is_primitive()) return;
  for (const auto& item : value.items())
    add_places(value.is_object() ? item.key() : key, item.value(), places);
}

void edit(Json& records, std::mt19937& random) {
  const auto pick = [&](const auto& list) { return list[random() % std::size(list)]; };
  Places places, alike, targets;
  add_places("", records, places);
  for (const auto& place : places) {
    if (place.first == "target") targets.push_back(place);
  }
  if (!targets.empty() && random() % 3 == 0) {
    static const std::vector<std::string> ops = torch::operator_targets();
    *pick(targets).second = pick(ops);
    return;
  }
  const auto [key, value] = pick(places);
  for (const auto& place : places) {
    if (place.first == key) alike.push_back(place);
  }
  if (value->is_number_integer() && random() % 2 == 0) {
    constexpr std::array<std::int64_t, 11> edges{0,  1,    2,         3,         7,        -1,
                                                 -2, 1000, INT32_MAX, INT64_MAX, INT64_MIN};
    *value = pick(edges);
  } else if (value->is_array() && !value->empty() && random() % 2 == 0) {
    value->erase(random() % value->size());
  } else if (value->is_array()) {
    value->push_back(Json(*pick(alike).second));
  } else {
    *value = Json(*pick(alike).second);
  }
}

}  // namespace

void fuzz::consume(std::string_view bytes) {
  const Json records = Json::parse(bytes, nullptr, false);
  use(GraphModel(records.is_object() ? packed(records) : put_file("model.pt2", bytes)));
}

}  // namespace warploom

extern "C" std::size_t LLVMFuzzerCustomMutator(  // NOLINT(readability-identifier-naming)
    std::uint8_t* data, std::size_t size, std::size_t max_size, unsigned seed) try {
  using namespace warploom;
  std::mt19937 random(seed);
  if (random() % 8 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  Json records = bytes.starts_with("PK") ? unpacked(bytes) : Json::parse(bytes);
  edit(records, random);
  return text_of(records).copy(reinterpret_cast<char*>(data), max_size);
} catch (const std::exception&) {
  return LLVMFuzzerMutate(data, size, max_size);
}
