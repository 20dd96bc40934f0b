#include "runtime/disk_cache.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <set>

#include "base/digest.h"
#include "base/environment.h"
#include "base/fail.h"
#include "base/files.h"
#include "base/mapped_file.h"
#include "base/shared_library.h"
#include "runtime/plugins.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using runtime::CacheKind;

constexpr std::array<std::string_view, 3> kind_names{"kernels", "weights", "programs"};

// A temporary file this old was left by a process that died.
constexpr std::chrono::hours abandoned_after{1};

struct Header {
  Digest key;
  Digest contents;
  Digest source;
  std::array<std::byte, 16> padding{};  ///< Keeps the contents aligned.
};

struct Entry {
  fs::path path;
  std::string_view kind;
  std::uint64_t bytes;
  fs::file_time_type last_used;
};

Digest key_digest(std::string_view key) {
  static const std::string build = to_hex(digest_of(MappedFile(library_path()).bytes()));
  const std::string whole = build + std::string(key);
  return digest_of(std::as_bytes(std::span(whole)));
}

fs::path entry_path(const CacheOptions& options, CacheKind kind, const Digest& key) {
  return fs::path(cache_folder(options)) / kind_names.at(static_cast<std::size_t>(kind)) /
         (to_hex(key) + ".warploom");
}

/// Other processes may remove files meanwhile, so one that cannot be read is passed over.
std::vector<Entry> list_entries(const CacheOptions& options) {
  std::vector<Entry> entries;
  for (const std::string_view kind : kind_names) {
    std::error_code error;
    for (fs::directory_iterator file(fs::path(cache_folder(options)) / kind, error), end;
         !error && file != end; file.increment(error)) {
      std::error_code gone;
      const Entry entry{file->path(), kind, file->file_size(gone), file->last_write_time(gone)};
      if (gone || !file->is_regular_file(gone)) continue;
      const bool abandoned = is_temporary_sibling(entry.path) &&
                             fs::file_time_type::clock::now() - entry.last_used > abandoned_after;
      if (abandoned) fs::remove(entry.path, gone);
      if (entry.path.extension() == ".warploom") entries.push_back(entry);
    }
  }
  return entries;
}

void remove_entry(const Entry& entry) {
  std::error_code error;
  fs::remove(entry.path, error);
  if (error) fail_on_file("remove", entry.path, error.value());
}

}  // namespace

std::string cache_folder(const CacheOptions& options) {
  if (!options.folder.empty()) return options.folder;
  if (const auto folder = variable({"WARPLOOM_CACHE"})) return *folder;
  if (const auto caches = variable({"XDG_CACHE_HOME"})) return *caches + "/warploom";
  if (const auto home = variable({home_variable})) return *home + "/.cache/warploom";
  fail(ErrorKind::not_found, "the cache has no folder; set WARPLOOM_CACHE or HOME");
}

std::vector<CacheUsage> cache_usage(const CacheOptions& options) {
  std::vector<CacheUsage> usage;
  usage.reserve(kind_names.size());
  for (const std::string_view kind : kind_names) usage.push_back({std::string(kind)});
  for (const Entry& entry : list_entries(options)) {
    CacheUsage& of_kind = *std::ranges::find(usage, entry.kind, &CacheUsage::kind);
    ++of_kind.entries;
    of_kind.bytes += entry.bytes;
  }
  return usage;
}

void clear_cache(const CacheOptions& options) {
  for (const Entry& entry : list_entries(options)) remove_entry(entry);
}

namespace runtime {

std::optional<Array> DiskCache::find(CacheKind kind, std::string_view key) const {
  if (options_.limit_bytes == 0) return std::nullopt;
  try {
    const Digest wanted = key_digest(key);
    const fs::path path = entry_path(options_, kind, wanted);
    const auto file = std::make_shared<MappedFile>(path);
    if (file->bytes().size() < sizeof(Header)) return std::nullopt;
    const auto& header = *reinterpret_cast<const Header*>(file->bytes().data());
    const std::span<const std::byte> contents = file->bytes().subspan(sizeof(Header));
    if (header.key != wanted || header.contents != digest_of(contents)) return std::nullopt;
    std::error_code read_only;
    fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
    return Array::borrow({DType::u8, {std::ssize(contents)}}, contents.data(), file);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::store(CacheKind kind, std::string_view key, std::span<const std::byte> contents,
                      std::string_view source) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t bytes = sizeof(Header) + contents.size();
  if (failed_ || bytes > options_.limit_bytes) return;
  try {
    const Header header{key_digest(key), digest_of(contents),
                        digest_of(std::as_bytes(std::span(source)))};
    const fs::path path = entry_path(options_, kind, header.key);
    create_folder(path.parent_path());
    make_room(bytes);
    write_file(path, {{reinterpret_cast<const char*>(&header), sizeof header},
                      {reinterpret_cast<const char*>(contents.data()), contents.size()}});
  } catch (const Error& error) {
    failed_ = true;
    reporter_.warn(fmt::format("the next start will repeat this one's work: {}", error.what()));
  }
}

void DiskCache::make_room(std::uint64_t bytes) {
  if (!used_bytes_ || *used_bytes_ + bytes > options_.limit_bytes) {
    std::vector<Entry> entries = list_entries(options_);
    std::ranges::sort(entries, std::greater(), &Entry::last_used);
    std::uint64_t used = 0;
    for (const Entry& entry : entries) used += entry.bytes;
    for (; used + bytes > options_.limit_bytes; entries.pop_back()) {
      remove_entry(entries.back());
      used -= entries.back().bytes;
    }
    used_bytes_ = used;
  }
  *used_bytes_ += bytes;
}

std::uint64_t drop_weights_of(const std::vector<std::string>& sources,
                              const CacheOptions& options) {
  std::set<Digest> wanted;
  for (const std::string& source : sources)
    wanted.insert(digest_of(std::as_bytes(std::span(source))));
  std::uint64_t bytes = 0;
  for (const Entry& entry : list_entries(options)) {
    Header header{};
    if (entry.kind != "weights") continue;
    std::ifstream(entry.path, std::ios::binary)
        .read(reinterpret_cast<char*>(&header), sizeof header);
    if (!wanted.contains(header.source)) continue;
    remove_entry(entry);
    bytes += entry.bytes;
  }
  return bytes;
}

}  // namespace runtime
}  // namespace warploom
