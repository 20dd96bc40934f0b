#include "formats/hub/repository.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <utility>

#include "base/fail.h"
#include "base/files.h"

namespace warploom::formats {
namespace {

namespace fs = std::filesystem;

/// Returns the lock, which lasts until the file is closed or the process dies.
File acquire_lock(const fs::path& path, const std::string& name, const Reporter& reporter) {
  create_folder(path.parent_path());
  File lock(path, O_RDWR | O_CREAT);
  if (lock.try_lock()) return lock;
  reporter.warn(fmt::format("waiting for another program that is downloading {}", name));
  lock.lock();
  return lock;
}

bool has_size(const fs::path& path, std::int64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == static_cast<std::uintmax_t>(size) && !error;
}

void move_into_place(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail_on_file("write", to, error.value());
}

/// The link is relative, so that the cache can be moved.
void link_blob(const fs::path& blob, const fs::path& link) {
  create_folder(link.parent_path());
  const fs::path temporary = temporary_sibling(link);
  std::error_code error;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), temporary, error);
  // Windows keeps symbolic links for administrators.
  if (error) fs::create_hard_link(blob, temporary, error);
  // FAT and some network file systems have no links.
  if (error) fs::copy_file(blob, temporary, error);
  if (error) {
    const int cause = error.value();
    fs::remove(temporary, error);
    fail_on_file("write", link, cause);
  }
  move_into_place(temporary, link);
}

File open_partial(const fs::path& blob) {
  create_folder(blob.parent_path());
  return {blob.string() + ".incomplete", O_RDWR | O_CREAT | O_APPEND};
}

}  // namespace

HubRepository::HubRepository(HubId id, HubSettings settings, Reporter reporter)
    : id_(std::move(id)),
      settings_(std::move(settings)),
      reporter_(std::move(reporter)),
      folder_(settings_.cache / id_.cache_name()) {
  if (is_commit(id_.revision)) {
    commit_ = id_.revision;
  } else if (const fs::path ref = folder_ / "refs" / id_.revision; path_exists(ref)) {
    commit_ = trim(read_text_file(ref));
    if (!is_commit(commit_)) commit_.clear();
  }
}

void HubRepository::refresh() {
  if (std::exchange(is_refreshed_, true)) return;
  if (settings_.offline || commit_.empty() || is_commit(id_.revision)) return;
  // Mirrors name the commit only for a file that they have.
  const std::vector<std::string> cached = cached_files();
  std::string name = id_.file;
  if (name.empty()) name = cached.empty() || find_local("config.json") ? "config.json" : cached[0];
  try {
    HubFile file = client().query(name, id_.revision, patience());
    if (!file.commit.empty() && file.commit != commit_) adopt(file.commit);
    record(file);
    answers_[name] = std::move(file);
  } catch (const Error& error) {
    outage_ = error;
  }
}

std::optional<fs::path> HubRepository::find_local(const std::string& name) {
  if (commit_.empty()) return std::nullopt;
  const fs::path path = folder_ / "snapshots" / commit_ / name;
  return path_exists(path) ? std::optional(path) : std::nullopt;
}

bool HubRepository::contains(const std::string& name) {
  refresh();
  if (find_local(name)) return true;
  if (settings_.offline) return false;
  if (commit_.empty()) return query(name, Patience::full).exists;
  if (path_exists(folder_ / ".no_exist" / commit_ / name)) return false;
  try {
    if (!outage_) return query(name, patience()).exists;
  } catch (const Error& error) {
    if (patience() == Patience::full && !answers_.empty()) throw;
    outage_ = error;
  }
  // Mirrors and other tools leave absent files unmarked, and their models should still open.
  if (!std::exchange(has_guessed_, true)) {
    reporter_.warn(fmt::format("{} does not say whether {} has a {}; using the cached files alone",
                               settings_.endpoint, id_.repository(), name));
  }
  return false;
}

fs::path HubRepository::fetch(const std::string& name) {
  refresh();
  if (const std::optional<fs::path> path = find_local(name)) return *path;
  const HubFile& file = query_present(name);
  store_blob(file);
  fs::path path = folder_ / "snapshots" / commit_ / name;
  link_blob(folder_ / "blobs" / file.etag, path);
  if (!former_commit_.empty()) point_ref_at(commit_);
  return path;
}

std::optional<std::string> HubRepository::peek(const std::string& name, std::int64_t size) {
  refresh();
  if (find_local(name)) return std::nullopt;
  const HubFile& file = query_present(name);
  const fs::path blob = folder_ / "blobs" / file.etag;
  if (size >= file.size) return std::nullopt;
  const File lock = lock_blob(file);
  if (has_size(blob, file.size)) return std::nullopt;
  const File partial = open_partial(blob);
  client().download_start(file, partial, size);
  std::string start(size, '\0');
  partial.read_at(0, start.data(), start.size());
  return start;
}

std::vector<std::string> HubRepository::list() {
  refresh();
  std::vector<std::string> names;
  if (!settings_.offline && !outage_) {
    names = client().list(commit_.empty() ? id_.revision : commit_,
                          has_weights() ? Patience::one_try : Patience::full);
  }
  return names.empty() ? cached_files() : names;
}

HubClient& HubRepository::client() {
  if (!client_) client_.emplace(id_, settings_, reporter_);
  return *client_;
}

std::vector<std::string> HubRepository::cached_files() const {
  std::vector<std::string> names;
  if (commit_.empty()) return names;
  const fs::path snapshot = folder_ / "snapshots" / commit_;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(snapshot, error), end; entry != end;
       entry.increment(error)) {
    if (!entry->is_regular_file(error)) continue;
    names.push_back(entry->path().lexically_relative(snapshot).generic_string());
  }
  return names;
}

bool HubRepository::has_weights() const {
  return std::ranges::any_of(cached_files(), [&](const std::string& name) {
    return id_.file.empty() ? is_weights_file(name) : name == id_.file;
  });
}

/// A cached model does not wait for the hub. One that is being downloaded cannot do without it.
Patience HubRepository::patience() const {
  return !is_downloading_ && has_weights() ? Patience::one_try : Patience::full;
}

const HubFile& HubRepository::query(const std::string& name, Patience patience) {
  if (const auto known = answers_.find(name); known != answers_.end()) return known->second;
  HubFile file = client().query(name, commit_.empty() ? id_.revision : commit_, patience);
  if (commit_.empty() && !file.commit.empty()) adopt(file.commit);
  if (!file.commit.empty() && file.commit != commit_) {
    fail(ErrorKind::network, "asked for {} at commit {}, {} answered with commit {}", name, commit_,
         settings_.endpoint, file.commit);
  }
  record(file);
  return answers_[name] = std::move(file);
}

const HubFile& HubRepository::query_present(const std::string& name) {
  if (settings_.offline) {
    fail(ErrorKind::not_found,
         "\"{}\" is not a local path, and its {} is not in the cache at {}; unset HF_HUB_OFFLINE "
         "to download it",
         id_.repository(), name, settings_.cache.string());
  }
  // The cache is not whole after all, so what was taken for absent may exist.
  if (outage_ && (has_guessed_ || !has_weights())) throw Error(*outage_);
  is_downloading_ = true;
  // If the download fails or is killed, the branch must lead to the snapshot that was whole.
  if (!former_commit_.empty()) point_ref_at(former_commit_);
  const HubFile& file = query(name, Patience::full);
  outage_.reset();
  if (!file.exists && commit_.empty()) {
    fail(ErrorKind::not_found,
         "the model \"{}\" is not a local path, and {} has no {} for it at revision {}; check the "
         "spelling",
         id_.repository(), settings_.endpoint, name, id_.revision);
  }
  if (!file.exists) {
    fail(ErrorKind::not_found, "the model {} has no {} at revision {}", id_.repository(), name,
         id_.revision);
  }
  return file;
}

/// Throws if the cache is read-only, in which case its own commit stays in use.
void HubRepository::adopt(const std::string& commit) {
  // huggingface_hub takes a ref without a snapshot for a damaged cache.
  create_folder(folder_ / "snapshots" / commit);
  point_ref_at(commit);
  former_commit_ = std::exchange(commit_, commit);
}

void HubRepository::point_ref_at(const std::string& commit) {
  const fs::path ref = folder_ / "refs" / id_.revision;
  create_folder(ref.parent_path());
  write_file(ref, commit);
}

void HubRepository::record(const HubFile& file) {
  if (commit_.empty()) return;
  const fs::path mark = folder_ / ".no_exist" / commit_ / file.name;
  std::error_code ignored;  // A read-only cache still works, at the cost of asking on every start.
  if (file.exists) fs::remove(mark, ignored);
  if (!file.is_known_absent) return;
  fs::create_directories(mark.parent_path(), ignored);
  const std::ofstream empty(mark);
}

File HubRepository::lock_blob(const HubFile& file) {
  const fs::path locks = settings_.cache / ".locks" / folder_.filename();
  return acquire_lock(locks / (file.etag + ".lock"), file.name, reporter_);
}

void HubRepository::store_blob(const HubFile& file) {
  const fs::path blob = folder_ / "blobs" / file.etag;
  const File lock = lock_blob(file);
  if (has_size(blob, file.size)) return;
  const File partial = open_partial(blob);
  client().download(file, partial);
  partial.sync();
  move_into_place(partial.path(), blob);
}

}  // namespace warploom::formats
