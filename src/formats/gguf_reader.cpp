#include "formats/gguf_reader.h"

// A file is a header, key-value pairs, a table of tensors and, after padding, the tensors' bytes.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/mapped_file.h"
#include "base/utf8.h"
#include "formats/gguf_blocks.h"
#include "formats/gguf_file_names.h"
#include "formats/gguf_types.h"
#include "formats/json.h"
#include "formats/lfs_pointer.h"
#include "formats/limits.h"

namespace warploom::formats {
namespace {

using nlohmann::json;

constexpr std::size_t max_gguf_header_bytes = 256 << 20;

/// In all the lists of a file. The tables of the largest tokenizers have 1.3 million.
constexpr std::size_t max_items = 1 << 23;

struct Incomplete : Error {
  using Error::Error;
};

/// Reads the start of a file, never past its end.
class Cursor {
 public:
  Cursor(std::string_view contents, std::string origin)
      : contents_(contents), origin_(std::move(origin)) {}

  const std::string& origin() const { return origin_; }
  std::int64_t position() const { return static_cast<std::int64_t>(position_); }

  [[noreturn]] void damaged(std::string_view cause) const {
    fail(ErrorKind::bad_data, "{} is damaged: {}", origin_, repair_utf8(cause));
  }

  void require_size(std::uint64_t expected, std::string_view bound) const {
    if (contents_.size() >= expected) return;
    throw Incomplete(ErrorKind::bad_data,
                     fmt::format("{} is incomplete: it has {} bytes and should have {}{}; delete "
                                 "it and download it again",
                                 origin_, contents_.size(), bound, expected));
  }

  void require_at_most(std::size_t count, std::size_t limit, std::string_view what) const {
    if (count <= limit) return;
    fail(ErrorKind::unsupported, "{} has more than {} {}, which is the limit", origin_, limit,
         what);
  }

  std::string_view take(std::size_t count) {
    require_size(position_ + count, "at least ");
    require_at_most(position_ + count, max_gguf_header_bytes, "bytes in its header");
    position_ += count;
    return contents_.substr(position_ - count, count);
  }

  template <typename T>
  T read() {
    T value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  /// The number of items that follow, each of which takes a byte at least.
  std::size_t count() {
    const auto count = read<std::uint64_t>();
    if (count >> 40 != 0) damaged(fmt::format("it has a count of {} at {}", count, position_ - 8));
    require_size(position_ + count, "at least ");
    return count;
  }

  /// The same, for a table of `what`.
  std::size_t entry_count(std::string_view what) {
    const std::size_t entries = count();
    require_at_most(entries, max_entries, what);
    return entries;
  }

  std::string string() { return std::string(take(count())); }

  json value(std::uint32_t tag, int depth) {
    if (tag > static_cast<std::uint32_t>(GgufTag::f64)) {
      damaged(fmt::format("it has a value of the unknown type {} at {}", tag, position_));
    }
    switch (static_cast<GgufTag>(tag)) {
      case GgufTag::u8: return read<std::uint8_t>();
      case GgufTag::i8: return read<std::int8_t>();
      case GgufTag::u16: return read<std::uint16_t>();
      case GgufTag::i16: return read<std::int16_t>();
      case GgufTag::u32: return read<std::uint32_t>();
      case GgufTag::i32: return read<std::int32_t>();
      case GgufTag::u64: return read<std::uint64_t>();
      case GgufTag::i64: return read<std::int64_t>();
      case GgufTag::f32: return read<float>();
      case GgufTag::f64: return read<double>();
      case GgufTag::string: return string();
      case GgufTag::boolean: {
        const bool truth = read<std::uint8_t>() != 0;
        return depth == 0 ? json(truth) : json(truth ? 1 : 0);
      }
      case GgufTag::array: break;
    }
    if (depth == 8) damaged("its lists nest more than 8 levels deep");
    const auto item_tag = read<std::uint32_t>();
    json::array_t items;
    const std::size_t size = count();
    require_at_most(items_ += size, max_items, "items in its lists");
    items.reserve(size);
    while (items.size() < size) items.push_back(value(item_tag, depth + 1));
    return items;
  }

 private:
  std::string_view contents_;
  std::string origin_;
  std::size_t position_ = 0;
  std::size_t items_ = 0;
};

struct GgufEntry {
  std::string name;
  Shape shape;
  std::uint32_t type = 0;
  std::uint64_t offset = 0;  ///< From the start of the tensors' bytes.
  std::uint64_t bytes = 0;   ///< Zero for an unsupported type.
  std::optional<DType> dtype;
  const ForeignBlock* foreign = nullptr;
};

std::string name_of_unsupported(std::uint32_t type) { return fmt::format("number {}", type); }

void read_version(Cursor& in) {
  if (in.take(4) != "GGUF") {
    fail(ErrorKind::bad_data, "{} is not a GGUF file: it does not start with \"GGUF\"",
         in.origin());
  }
  const auto version = in.read<std::uint32_t>();
  if (version == 2 || version == 3) return;
  const bool big_endian = version != 0 && (version & 0xFFFFFF) == 0;
  fail(ErrorKind::unsupported, "{} is {}; Warploom reads little-endian GGUF versions 2 and 3",
       in.origin(), big_endian ? "big-endian" : fmt::format("GGUF version {}", version));
}

Config read_metadata(Cursor& in, std::size_t count) {
  json::object_t pairs;
  while (pairs.size() < count) {
    const std::string key = in.string();
    if (!pairs.emplace(key, in.value(in.read<std::uint32_t>(), 0)).second) {
      in.damaged(fmt::format("it has the key \"{}\" twice", key));
    }
  }
  Config metadata = to_config(std::move(pairs), in.origin());
  if (const std::int64_t version = metadata.integer(gguf_version_key, 0);
      version > gguf_format_version) {
    fail(ErrorKind::unsupported,
         "{} has {} {}, and this release reads up to {}; use a newer release of Warploom",
         in.origin(), gguf_version_key, version, gguf_format_version);
  }
  return metadata;
}

GgufEntry read_entry(Cursor& in) {
  GgufEntry entry{.name = in.string()};
  const auto axes = in.read<std::uint32_t>();
  // The format allows four axes, and the files of video models have five.
  if (axes > 2 * gguf_max_axes) in.damaged(fmt::format("\"{}\" has {} axes", entry.name, axes));
  entry.shape.resize(axes);
  std::generate(entry.shape.rbegin(), entry.shape.rend(), [&] { return in.read<std::int64_t>(); });
  entry.type = in.read<std::uint32_t>();
  entry.offset = in.read<std::uint64_t>();
  const auto* known = std::ranges::find(gguf_types, entry.type, &GgufType::number);
  entry.foreign = find_foreign_block(entry.type);
  if (known == gguf_types.end() && entry.foreign == nullptr) return entry;
  entry.dtype = entry.foreign != nullptr ? entry.foreign->dtype : known->dtype;
  try {
    check_shape(entry.shape);
    entry.bytes = entry.foreign != nullptr ? entry.foreign->bytes_of(entry.shape)
                                           : TensorType{known->dtype, entry.shape}.bytes();
  } catch (const Error& error) {
    in.damaged(fmt::format("at \"{}\", {}", entry.name, error.what()));
  }
  return entry;
}

/// Sorts the entries by their bytes, checks these, and returns where they start in the file.
std::int64_t check_placement(const Cursor& in, std::vector<GgufEntry>& entries,
                             std::int64_t alignment) {
  if (alignment < 8 || alignment > 1 << 30 || alignment % 8 != 0) {
    in.damaged(fmt::format("its general.alignment of {} is not a multiple of 8", alignment));
  }
  std::ranges::sort(entries, {}, [](const GgufEntry& e) { return std::pair(e.offset, e.bytes); });
  std::uint64_t end = 0;
  for (const GgufEntry& entry : entries) {
    if (entry.offset < end || entry.offset % alignment != 0 || entry.offset >> 56 != 0) {
      in.damaged(fmt::format("\"{}\" starts at {}, and needs a multiple of {} from {} on",
                             entry.name, entry.offset, alignment, end));
    }
    end = entry.offset + entry.bytes;
  }
  const std::int64_t start = round_up(in.position(), alignment);
  if (!entries.empty()) in.require_size(start + end, entries.back().dtype ? "" : "at least ");
  return start;
}

Config read_header(Cursor& in, std::vector<GgufEntry>& entries) {
  read_version(in);
  const std::size_t tensor_count = in.entry_count("tensors");
  Config metadata = read_metadata(in, in.entry_count("keys"));
  while (entries.size() < tensor_count) entries.push_back(read_entry(in));
  return metadata;
}

GgufModel map_shard(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  refuse_lfs_pointer(file->text(), path.string());
  Cursor in(file->text(), path.string());
  std::vector<GgufEntry> entries;
  GgufModel model{read_header(in, entries), {.origin = in.origin()}};
  const std::int64_t start = check_placement(
      in, entries, model.metadata.integer("general.alignment", gguf_default_alignment));

  for (const GgufEntry& entry : entries) {
    const auto [place, added] = model.tensors.weights.try_emplace(entry.name);
    if (!added) in.damaged(fmt::format("it has the tensor \"{}\" twice", entry.name));
    const auto borrow = [&](TensorType type) {
      return Array::borrow(std::move(type), file->bytes().data() + start + entry.offset, file);
    };
    if (entry.foreign != nullptr) {
      const Array bytes = borrow({DType::u8, {static_cast<std::int64_t>(entry.bytes)}});
      place->second = entry.foreign->weight(bytes, entry.shape);
    } else if (entry.dtype) {
      place->second.array = borrow({*entry.dtype, entry.shape});
    } else {
      place->second.unsupported_type = name_of_unsupported(entry.type);
    }
  }
  file->evict(file->bytes().first(in.position()));
  return model;
}

/// Writers flatten a tensor whose rows are not whole blocks, and record its shape.
void restore_shapes(GgufModel& model) {
  for (auto& [name, weight] : model.tensors.weights) {
    const std::string key = std::string(gguf_shape_prefix) + name;
    if (!model.metadata.contains(key) || !weight.unsupported_type.empty()) continue;
    const Shape shape = model.metadata.integers(key);
    const Array flat = weight.values();
    weight.deferred.reset();
    try {
      check_shape(shape);
      if (element_count(shape) != flat.size()) {
        reject("it is {}, and the tensor is {}", to_string(shape), to_string(flat.type()));
      }
    } catch (const Error& error) {
      fail(ErrorKind::bad_data, "{} is damaged at \"{}\": {}", model.tensors.origin, key,
           error.what());
    }
    if ((shape.empty() ? 1 : shape.back()) % block_of(flat.dtype()).elements == 0) {
      weight.array = flat.reshaped(shape);
    } else {
      weight.deferred = std::make_shared<DeferredArray>(
          TensorType{DType::f32, shape}, [=] { return flat.to(DType::f32).reshaped(shape); });
    }
  }
}

GgufModel join_shards(FileSource& source, const std::string& name, const Config& given) {
  const std::int64_t count = given.integer("split.count");
  const std::string stem(without_shard_suffix(name));
  if (const std::string suffix = shard_suffix(given.integer("split.no") & 0xFFFF, count);
      stem + suffix != name) {
    fail(ErrorKind::bad_data, "{} is one of {} shards; to find the others, its name must end in {}",
         given.origin(), count, suffix);
  }
  GgufModel model;
  for (std::int64_t index = 0; index < count; ++index) {
    GgufModel shard = map_shard(source.fetch(stem + shard_suffix(index, count)));
    if (index == 0) model = {shard.metadata, {.origin = shard.tensors.origin}};
    model.tensors.weights.merge(shard.tensors.weights);
    if (!shard.tensors.weights.empty() || shard.metadata.integer("split.no") != index ||
        shard.metadata.integer("split.count") != count) {
      fail(ErrorKind::bad_data, "{} is not shard {} of the same model as {}", shard.tensors.origin,
           index + 1, name);
    }
  }
  const auto found = static_cast<std::int64_t>(model.tensors.weights.size());
  if (const std::int64_t stated = given.integer("split.tensors.count", found); stated != found) {
    fail(ErrorKind::bad_data, "the shards of {} hold {} tensors, and should hold {}",
         given.origin(), found, stated);
  }
  return model;
}

}  // namespace

GgufModel map_gguf(FileSource& source, const std::string& name) {
  GgufModel model = map_shard(source.fetch(name));
  if (model.metadata.integer("split.count", 1) > 1) {
    model = join_shards(source, name, model.metadata);
  }
  restore_shapes(model);
  return model;
}

std::optional<GgufModel> peek_gguf(FileSource& source, const std::string& name,
                                   const std::string& origin) {
  for (std::size_t size = 1 << 20; size <= max_gguf_header_bytes; size *= 4) {
    const std::optional<std::string> start = source.peek(name, static_cast<std::int64_t>(size));
    if (!start) break;
    Cursor in(*start, origin);
    std::vector<GgufEntry> entries;
    try {
      GgufModel model{read_header(in, entries), {.origin = origin}};
      if (model.metadata.integer("split.no", 0) != 0) break;  // The first shard has the metadata.
      for (const GgufEntry& entry : entries) {
        StoredWeight& weight = model.tensors.weights[entry.name];
        if (!entry.dtype) weight.unsupported_type = name_of_unsupported(entry.type);
      }
      return model;
    } catch (const Incomplete&) {
      continue;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::unsupported) throw;
      break;  // No hash vouches for these bytes, so the whole download decides.
    }
  }
  return std::nullopt;
}

GgufMetadata copy_gguf_metadata(const std::filesystem::path& path) {
  const MappedFile file(path);
  Cursor in(file.text(), path.string());
  read_version(in);
  in.count();
  GgufMetadata metadata;
  for (std::size_t left = in.entry_count("keys"); left > 0; --left) {
    const std::string key = in.string();
    const std::int64_t start = in.position();
    in.value(in.read<std::uint32_t>(), 0);
    if (key.starts_with("split.") || key.starts_with("quantize.") || key == "general.alignment") {
      continue;
    }
    metadata.set(key, GgufEncoded{std::string(file.text().substr(start, in.position() - start))});
  }
  return metadata;
}

}  // namespace warploom::formats
