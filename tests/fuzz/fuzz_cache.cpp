#include <algorithm>

#include "base/mapped_file.h"
#include "harness.h"
#include "runtime/disk_cache.h"

namespace warploom {
namespace {

constexpr runtime::CacheKind kind = runtime::CacheKind::kernels;
constexpr std::string_view key = "key", contents = "the contents of an entry";

struct Entry {
  std::filesystem::path path;
  std::string bytes;
};

Entry store_entry() {
  runtime::DiskCache({.folder = fuzz::folder()}, {})
      .store(kind, key, std::as_bytes(std::span(contents)));
  const std::filesystem::path path =
      *std::filesystem::directory_iterator(fuzz::folder() / "kernels");
  return {path, std::string(MappedFile(path).text())};
}

}  // namespace

void fuzz::consume(std::string_view bytes) {
  static const runtime::DiskCache cache({.folder = folder()}, {});
  static const Entry entry = store_entry();
  if (bytes.empty()) return;

  // Random bytes would never pass a hash. So the input is the damage to a good entry: its first
  // byte chooses the length, and the others are laid over the entry's.
  std::string damaged = entry.bytes;
  damaged.resize(static_cast<unsigned char>(bytes[0]));
  for (std::size_t i = 1; i < bytes.size() && i <= damaged.size(); ++i) damaged[i - 1] ^= bytes[i];
  put_file(entry.path, damaged);

  const std::optional<Array> found = cache.find(kind, key);
  expect(found || damaged != entry.bytes, "a whole entry is found");
  expect(!found || std::ranges::equal(found->bytes(), std::as_bytes(std::span(contents))),
         "what is found is what was stored");
  cache_usage({.folder = folder()});
}

}  // namespace warploom
