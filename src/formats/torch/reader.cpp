#include "formats/torch/reader.h"

#include <algorithm>
#include <cctype>
#include <tuple>

#include "base/fail.h"
#include "base/parse.h"
#include "formats/lfs_pointer.h"
#include "formats/limits.h"
#include "formats/raw_tensor.h"
#include "formats/torch/archive.h"
#include "formats/torch/state_dict.h"

namespace warploom::formats {
namespace {

using Records = std::map<std::string, Record, std::less<>>;

/// A legacy file starts with a pickle of this number.
constexpr std::string_view legacy_magic = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";

/// A view that repeats elements, as expanded position ids do, is copied out in full.
constexpr std::int64_t max_expanded_elements = 1 << 26;

[[noreturn]] void incomplete(const std::string& origin) {
  fail(ErrorKind::bad_data,
       "{} is incomplete: it ends inside its tensors; delete it and download it again", origin);
}

/// After the pickles come the storages in the order of `keys`, each after its count of elements.
Records read_legacy_storages(const Unpickler& unpickler, const Pickled& keys, std::string_view rest,
                             const std::shared_ptr<const MappedFile>& file,
                             const std::string& origin) {
  std::map<std::string_view, std::size_t> widths;
  for (const Pickled& object : unpickler.objects()) {
    if (const auto storage = storage_of(object)) widths[storage->key] = storage->element_bytes;
  }
  Records records;
  for (const Pickled* key : keys.items) {
    const std::size_t width = widths[key->text];
    if (width == 0) fail(ErrorKind::unsupported, "{} has a storage of an unknown kind", origin);
    if (rest.size() < 8) incomplete(origin);
    const std::uint64_t count = little_endian(rest.substr(0, 8));
    rest.remove_prefix(8);
    if (count > rest.size() / width) incomplete(origin);
    records["data/" + std::string(key->text)] = {
        std::as_bytes(std::span(rest.substr(0, count * width))), file};
    rest.remove_prefix(count * width);
  }
  return records;
}

/// The elements from the first to the last. Throws if they leave a storage that holds `size`.
template <typename View>
std::int64_t extent_of(const View& tensor, std::int64_t size) {
  check_shape(tensor.shape);
  const std::int64_t count = element_count(tensor.shape);
  if (count == 0) return 0;
  std::int64_t left = size - 1 - std::min(tensor.offset, size);
  for (std::size_t axis = 0; axis < tensor.shape.size() && left >= 0; ++axis) {
    const std::int64_t steps = tensor.shape[axis] - 1;
    if (steps > 0)
      left = tensor.strides[axis] > left / steps ? -1 : left - steps * tensor.strides[axis];
  }
  if (left < 0) reject("it reaches past its storage of {} elements", size);
  if (count > std::max(size, max_expanded_elements)) {
    reject("it repeats {} elements to make {}", size, count);
  }
  return size - left - tensor.offset;
}

StoredWeight weight_of(const TorchTensor& tensor, const Records& records) {
  const std::optional<std::size_t> width = element_bytes(tensor.type);
  if (!width || !tensor.storage) return to_weight({.type = tensor.type});
  const auto found = records.find("data/" + std::string(tensor.storage->key));
  if (found == records.end()) reject("its storage is missing");
  const Record& record = found->second;
  const std::int64_t extent =
      extent_of(tensor, static_cast<std::int64_t>(record.bytes.size() / *width));
  return to_weight({tensor.name, tensor.type, tensor.shape, tensor.strides,
                    record.bytes.subspan(extent > 0 ? tensor.offset * *width : 0, extent * *width),
                    record.owner});
}

WeightStore collect(const Pickled& root, const Records& records, const std::string& origin) {
  WeightStore store{.origin = origin};
  // Tied weights are one view under two names, and share any copy.
  std::map<std::tuple<std::string_view, std::string, std::int64_t, Shape, Shape>, StoredWeight>
      made;
  for (const TorchTensor& tensor : find_tensors(root, origin)) {
    const auto [view, is_new] =
        made.try_emplace({tensor.storage ? tensor.storage->key : "", tensor.type, tensor.offset,
                          tensor.shape, tensor.strides});
    try {
      if (is_new) view->second = weight_of(tensor, records);
      store.weights.emplace(tensor.name, view->second);
    } catch (const Error& error) {
      fail(ErrorKind::bad_data, "{} is damaged at \"{}\": {}", origin, tensor.name, error.what());
    }
  }
  if (store.weights.empty()) fail(ErrorKind::bad_data, "{} holds no tensors", origin);
  return store;
}

}  // namespace

StoredWeight weight_in(const Record& storage, const std::string& name, const TensorView& view) {
  const std::size_t width = size_of(view.dtype);
  const std::int64_t extent =
      extent_of(view, static_cast<std::int64_t>(storage.bytes.size() / width));
  std::string type(to_string(view.dtype));
  std::ranges::transform(type, type.begin(), [](unsigned char c) { return std::toupper(c); });
  return to_weight({name, type, view.shape, view.strides,
                    storage.bytes.subspan(extent > 0 ? view.offset * width : 0, extent * width),
                    storage.owner});
}

WeightStore map_torch(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string origin = path.string();
  std::string_view rest = file->text();
  refuse_lfs_pointer(rest, origin);
  Unpickler unpickler(origin);

  if (rest.starts_with("PK")) {
    const Records records = read_archive(path, file);
    if (records.contains("archive_format") && !records.contains("data.pkl")) {
      fail(ErrorKind::bad_data, "{} is from torch.export.save; give it a name that ends in .pt2",
           origin);
    }
    if (!records.contains("data.pkl")) {
      fail(ErrorKind::bad_data, "{} is a zip, but not one that torch.save wrote", origin);
    }
    if (records.contains("byteorder") && records.at("byteorder").text() != "little") {
      fail(ErrorKind::unsupported, "{} is big-endian; load and save it again in PyTorch", origin);
    }
    rest = records.at("data.pkl").text();
    return collect(unpickler.load(rest), records, origin);
  }

  if (rest.starts_with("lmgg")) {
    fail(ErrorKind::unsupported,
         "{} is in the ggml format of whisper.cpp; give the model's hub id, such as "
         "openai/whisper-base",
         origin);
  }
  if (rest.substr(0, 32).find(legacy_magic) == rest.npos) {
    fail(ErrorKind::bad_data, "{} is not a file that torch.save wrote", origin);
  }
  for (int i = 0; i < 3; ++i) unpickler.load(rest);  // The number, a version, and the machine.
  const Pickled& root = unpickler.load(rest);
  const Pickled& keys = unpickler.load(rest);
  return collect(root, read_legacy_storages(unpickler, keys, rest, file, origin), origin);
}

}  // namespace warploom::formats
