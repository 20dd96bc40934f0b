#include "formats/hub/repository.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>

#include "base/fail.h"
#include "base/files.h"

namespace warploom::formats {
namespace {

namespace fs = std::filesystem;

/// Returns the lock, which lasts until the file is closed or the process dies.
File acquire_lock(const fs::path& path, const std::string& name, const Reporter& reporter) {
  create_folder(path.parent_path());
  File lock(path, O_RDWR | O_CREAT);
  if (flock(lock.descriptor(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno == EWOULDBLOCK) {
    reporter.warn(fmt::format("waiting for another program that is downloading {}", name));
  }
  while (flock(lock.descriptor(), LOCK_EX) != 0) {
    if (errno != EINTR) fail_on_file("lock", path, errno);
  }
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
  // FAT and some network file systems have no links.
  if (error) fs::copy_file(blob, temporary, error);
  if (error) {
    const int cause = error.value();
    fs::remove(temporary, error);
    fail_on_file("write", link, cause);
  }
  move_into_place(temporary, link);
}

void write_entry(const fs::path& path, std::string_view contents) {
  create_folder(path.parent_path());
  write_file(path, contents);
}

}  // namespace

HubRepository::HubRepository(HubId id, HubSettings settings, Reporter reporter)
    : id_(std::move(id)),
      settings_(std::move(settings)),
      reporter_(std::move(reporter)),
      folder_(settings_.cache / fmt::format("models--{}--{}", id_.owner, id_.name)) {
  if (is_commit(id_.revision)) {
    commit_ = id_.revision;
  } else if (const fs::path ref = folder_ / "refs" / id_.revision; path_exists(ref)) {
    commit_ = trim(read_text_file(ref));
    if (!is_commit(commit_)) commit_.clear();
  }
}

std::optional<fs::path> HubRepository::find_local(const std::string& name) {
  if (commit_.empty()) return std::nullopt;
  const fs::path path = folder_ / "snapshots" / commit_ / name;
  return path_exists(path) ? std::optional(path) : std::nullopt;
}

bool HubRepository::contains(const std::string& name) {
  if (find_local(name)) return true;
  if (settings_.offline) return false;
  if (commit_.empty()) return query(name).exists;
  if (path_exists(folder_ / ".no_exist" / commit_ / name)) return false;
  try {
    return query(name).exists;
  } catch (const HubUnreachable&) {
    // Other tools fill the cache without marking absent files; their models should still open.
    reporter_.warn(fmt::format("cannot reach {} to ask whether {} has a {}; going on without it",
                               settings_.endpoint, id_.repository(), name));
    return false;
  }
}

fs::path HubRepository::fetch(const std::string& name) {
  if (const std::optional<fs::path> path = find_local(name)) return *path;
  if (settings_.offline) {
    fail(ErrorKind::not_found,
         "\"{}\" is not a local path, and its {} is not in the cache at {}; unset HF_HUB_OFFLINE "
         "to download it",
         id_.repository(), name, settings_.cache.string());
  }
  const HubFile& file = query(name);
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
  store_blob(file);
  fs::path path = folder_ / "snapshots" / commit_ / name;
  link_blob(folder_ / "blobs" / file.etag, path);
  return path;
}

std::vector<std::string> HubRepository::list() {
  std::vector<std::string> names;
  if (!settings_.offline) names = client().list(commit_.empty() ? id_.revision : commit_);
  if (!names.empty() || commit_.empty()) return names;
  const fs::path snapshot = folder_ / "snapshots" / commit_;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(snapshot, error), end; entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().lexically_relative(snapshot).string());
  }
  return names;
}

HubClient& HubRepository::client() {
  if (!client_) client_.emplace(id_, settings_, reporter_);
  return *client_;
}

const HubFile& HubRepository::query(const std::string& name) {
  if (const auto known = answers_.find(name); known != answers_.end()) return known->second;
  HubFile file = client().query(name, commit_.empty() ? id_.revision : commit_);
  if (commit_.empty() && !file.commit.empty()) {
    // huggingface_hub takes a ref without a snapshot for a damaged cache.
    create_folder(folder_ / "snapshots" / file.commit);
    write_entry(folder_ / "refs" / id_.revision, file.commit);
    commit_ = file.commit;
  }
  if (!file.commit.empty() && file.commit != commit_) {
    fail(ErrorKind::network, "asked for {} at commit {}, {} answered with commit {}", name, commit_,
         settings_.endpoint, file.commit);
  }
  if (!file.exists) record_absence(file);
  return answers_[name] = std::move(file);
}

void HubRepository::record_absence(const HubFile& file) {
  // Mirrors answer with a bare 404, and so does a wrong address. It counts only from a server that
  // is known to have the commit.
  const auto has_commit = [&] {
    return std::ranges::any_of(answers_, [](const auto& answer) { return answer.second.exists; }) ||
           client().query("config.json", commit_).exists;
  };
  if (commit_.empty() || (file.commit.empty() && !has_commit())) return;
  try {
    write_entry(folder_ / ".no_exist" / commit_ / file.name, "");
  } catch (const Error& error) {
    // A read-only cache still works, at the cost of this question on every start.
    reporter_.warn(error.what());
  }
}

void HubRepository::store_blob(const HubFile& file) {
  const fs::path blob = folder_ / "blobs" / file.etag;
  const fs::path locks = settings_.cache / ".locks" / folder_.filename();
  const File lock = acquire_lock(locks / (file.etag + ".lock"), file.name, reporter_);
  if (has_size(blob, file.size)) return;
  create_folder(blob.parent_path());
  const File partial(blob.string() + ".incomplete", O_WRONLY | O_CREAT | O_APPEND);
  client().download(file, partial);
  partial.sync();
  move_into_place(partial.path(), blob);
}

}  // namespace warploom::formats
