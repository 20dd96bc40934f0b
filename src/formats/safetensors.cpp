#include "formats/safetensors.h"

// The file is an 8-byte length, a JSON header of that length, and the tensors' bytes, end to end.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/fail.h"
#include "base/mapped_file.h"
#include "base/parse.h"
#include "formats/json.h"
#include "formats/lfs_pointer.h"
#include "formats/limits.h"
#include "formats/raw_tensor.h"
#include "warploom/config.h"

namespace warploom::formats {
namespace {

constexpr std::size_t length_bytes = 8;
constexpr std::uint64_t max_header_bytes = 100'000'000;  // The format's own limit.

struct Entry {
  std::string name;
  std::string type;
  Shape shape;
  std::uint64_t begin;  ///< Both offsets count from the end of the header.
  std::uint64_t end;
};

void require_size(std::string_view contents, std::uint64_t expected, std::string_view bound,
                  const std::string& origin) {
  if (contents.size() >= expected) return;
  fail(ErrorKind::bad_data,
       "{} is incomplete: it has {} bytes and should have {}{}; delete it and download it again",
       origin, contents.size(), bound, expected);
}

std::string_view header_of(std::string_view contents, const std::string& origin) {
  refuse_lfs_pointer(contents, origin);
  if (contents.starts_with("GGUF")) {
    fail(ErrorKind::bad_data, "{} is a GGUF file; give it a name that ends in .gguf", origin);
  }
  require_size(contents, length_bytes + 2, "at least ", origin);
  const std::uint64_t length = little_endian(contents.substr(0, length_bytes));
  if (length > max_header_bytes || contents[length_bytes] != '{') {
    fail(ErrorKind::bad_data,
         "{} is not a safetensors file: it does not start with a JSON header of at most {} bytes",
         origin, max_header_bytes);
  }
  require_size(contents, length_bytes + length, "at least ", origin);
  return contents.substr(length_bytes, length);
}

/// Unlike a config, it is strict JSON.
Config parse_header(std::string_view header, const std::string& file) {
  const std::string origin = "the header of " + file;
  return to_config(JsonReader(origin).parse(header), origin);
}

/// In the order of their bytes, which they must cover without gap or overlap.
std::vector<Entry> entries_of(const Config& header) {
  std::vector<Entry> entries;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    const Config tensor = header.object(name);
    const std::vector<std::int64_t> range = tensor.integers("data_offsets");
    if (range.size() != 2 || range[0] < 0 || range[1] < range[0]) {
      fail(ErrorKind::bad_data, "{} gives \"{}\" the impossible offsets {}", header.origin(), name,
           to_string(range));
    }
    entries.push_back({name, tensor.string("dtype"), tensor.integers("shape"),
                       static_cast<std::uint64_t>(range[0]), static_cast<std::uint64_t>(range[1])});
  }
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  std::uint64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      fail(ErrorKind::bad_data, "{} starts \"{}\" at byte {}, but the data before it ends at {}",
           header.origin(), entry.name, entry.begin, covered);
    }
    covered = entry.end;
  }
  return entries;
}

StoredWeight load(const Entry& entry, std::span<const std::byte> bytes,
                  const std::shared_ptr<const MappedFile>& file, const std::string& origin) {
  const std::optional<std::size_t> width = element_bytes(entry.type);
  if (!width) return to_weight({.type = entry.type});
  try {
    check_shape(entry.shape);
    if (const std::size_t size = element_count(entry.shape) * *width; size != bytes.size()) {
      reject("{}{} takes {} bytes, and its offsets span {}", to_lower(entry.type),
             to_string(entry.shape), size, bytes.size());
    }
  } catch (const Error& error) {
    fail(ErrorKind::bad_data, "{} is damaged at \"{}\": {}", origin, entry.name, error.what());
  }
  return to_weight(
      {entry.name, entry.type, entry.shape, row_major_strides(entry.shape), bytes, file});
}

}  // namespace

WeightStore map_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  WeightStore store{.origin = path.string()};
  const std::string_view header = header_of(file->text(), store.origin);
  const std::vector<Entry> entries = entries_of(parse_header(header, store.origin));

  const std::size_t data_start = length_bytes + header.size();
  const std::uint64_t expected = data_start + (entries.empty() ? 0 : entries.back().end);
  require_size(file->text(), expected, "", store.origin);
  if (file->text().size() > expected) {
    fail(ErrorKind::bad_data, "{} is damaged: it has {} bytes, and its header accounts for {}",
         store.origin, file->text().size(), expected);
  }

  for (const Entry& entry : entries) {
    const auto bytes = file->bytes().subspan(data_start + entry.begin, entry.end - entry.begin);
    store.weights[entry.name] = load(entry, bytes, file, store.origin);
  }
  return store;
}

Config safetensors_metadata(const std::filesystem::path& path) {
  const MappedFile file(path);
  const Config header = parse_header(header_of(file.text(), path.string()), path.string());
  return header.contains("__metadata__") ? header.object("__metadata__") : Config();
}

}  // namespace warploom::formats
