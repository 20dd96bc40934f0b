#include "base/files.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <optional>

#include "base/digest.h"
#include "base/fail.h"
#include "base/file_calls.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

/// It vanishes with the process, however that ends. Not every file system has such files.
std::optional<File> nameless_draft(const fs::path& target, const fs::path& shown_as) {
  try {
    File file(target.has_parent_path() ? target.parent_path() : ".", O_WRONLY | O_TMPFILE,
              shown_as);
    if (path_exists(file.location())) return file;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// The same for every try at one target, so that what a killed process left is taken over.
fs::path draft_path(const fs::path& target) {
  const std::string name = fmt::format("{} {}", geteuid(), target.filename().string());
  return target.parent_path() /
         fmt::format(".warploom-{}.tmp", to_hex(digest_of(std::as_bytes(std::span(name)))));
}

/// Writers of one draft take turns, and each renames or removes it before it lets go.
File named_draft(const fs::path& path, const fs::path& shown_as) {
  while (true) {
    File file(path, O_WRONLY | O_CREAT | O_NOFOLLOW, shown_as);
    // Some network file systems have no locks.
    while (file_calls::lock(file.descriptor(), true) != 0 && errno == EINTR) continue;
    struct stat named{}, held{};
    fstat(file.descriptor(), &held);
    if (stat(path.c_str(), &named) != 0 || named.st_ino != held.st_ino) continue;
    file.truncate(0);
    return file;
  }
}

}  // namespace

namespace file_calls {

int open(const fs::path& path, int flags, bool at_once) {
  return ::open(path.c_str(), flags | O_CLOEXEC | (at_once ? O_NONBLOCK : 0), 0666);
}

int duplicate(int descriptor) { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }

std::int64_t read(int descriptor, void* buffer, std::size_t count) {
  return ::read(descriptor, buffer, count);
}

std::int64_t read_at(int descriptor, void* buffer, std::size_t count, std::int64_t offset) {
  return pread(descriptor, buffer, count, offset);
}

std::int64_t write(int descriptor, const void* bytes, std::size_t count) {
  return ::write(descriptor, bytes, count);
}

int truncate(int descriptor, std::int64_t size) { return ftruncate(descriptor, size); }

int sync(int descriptor) { return fdatasync(descriptor); }

int lock(int descriptor, bool waits) { return flock(descriptor, LOCK_EX | (waits ? 0 : LOCK_NB)); }

void replace(const fs::path& target, const fs::path& shown_as,
             const std::function<void(const File&)>& write) {
  std::optional<File> nameless = nameless_draft(target, shown_as);
  const fs::path temporary = nameless ? temporary_sibling(target) : draft_path(target);
  const File file = nameless ? std::move(*nameless) : named_draft(temporary, shown_as);
  try {
    if (struct stat old{}; stat(target.c_str(), &old) == 0)
      fchmod(file.descriptor(), old.st_mode & ALLPERMS);
    write(file);
    file.sync();
    if (nameless && linkat(AT_FDCWD, file.location().c_str(), AT_FDCWD, temporary.c_str(),
                           AT_SYMLINK_FOLLOW) != 0) {
      fail_on_file("write", shown_as, errno);
    }
    if (rename(temporary.c_str(), target.c_str()) != 0) fail_on_file("write", shown_as, errno);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
}

}  // namespace file_calls

File File::scratch() {
  std::error_code error;
  const fs::path folder = fs::temp_directory_path(error);
  if (error) fail_on_file("use", "the temporary folder (TMPDIR)", error.value());
  std::string name = (folder / "warploom-XXXXXX").string();
  File file;
  file.descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (file.descriptor_ < 0) fail_on_file("create a file in", folder, errno);
  unlink(name.c_str());
  file.path_ = name;
  return file;
}

File File::empty() { return {"/dev/null", O_RDONLY}; }

fs::path File::location() const { return fmt::format("/proc/self/fd/{}", descriptor_); }

bool can_write_in(const fs::path& folder) { return access(folder.c_str(), W_OK) == 0; }

}  // namespace warploom
