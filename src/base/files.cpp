#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <optional>
#include <random>
#include <system_error>

#include "base/digest.h"
#include "base/fail.h"
#include "base/utf8.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

struct stat status_of(const File& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0) fail_on_file("examine", file.path(), errno);
  return status;
}

/// Repeats `step`, which moves some of the bytes after `done`, until `count` or the end.
template <typename Step>
std::size_t transfer(std::string_view action, const File& file, std::size_t count, Step step) {
  std::size_t done = 0;
  while (done < count) {
    const ssize_t moved = step(done);
    if (moved == 0) break;
    if (moved > 0) {
      done += static_cast<std::size_t>(moved);
    } else if (errno != EINTR) {
      fail_on_file(action, file.path(), errno);
    }
  }
  return done;
}

std::string path_in_proc(const File& file) {
  return fmt::format("/proc/self/fd/{}", file.descriptor());
}

/// It vanishes with the process, however that ends. Not every file system has such files.
std::optional<File> nameless_draft(const fs::path& target, const fs::path& shown_as) {
  try {
    File file(target.has_parent_path() ? target.parent_path() : ".", O_WRONLY | O_TMPFILE,
              shown_as);
    if (path_exists(path_in_proc(file))) return file;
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
    while (flock(file.descriptor(), LOCK_EX) != 0 && errno == EINTR) continue;
    struct stat named{};
    if (stat(path.c_str(), &named) != 0 || named.st_ino != status_of(file).st_ino) continue;
    file.truncate(0);
    return file;
  }
}

}  // namespace

void fail_on_file(std::string_view action, const fs::path& path, int code) {
  fail(code == ENOENT ? ErrorKind::not_found : ErrorKind::io, "cannot {} {}: {}", action,
       path.empty() ? "an empty path" : path.string(), std::generic_category().message(code));
}

File::File(const fs::path& path, int flags) : File(path, flags, path) {}

File::File(const fs::path& path, int flags, fs::path shown_as) : File() {
  path_ = std::move(shown_as);
  const std::string_view action = (flags & O_ACCMODE) == O_RDONLY ? "read" : "write";
  descriptor_ = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_on_file(action, path_, errno);
  if (S_ISDIR(status_of(*this).st_mode)) fail_on_file(action, path_, EISDIR);
}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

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

bool File::is_regular() const { return S_ISREG(status_of(*this).st_mode); }

std::int64_t File::size() const { return status_of(*this).st_size; }

std::size_t File::read(void* buffer, std::size_t count) const {
  return transfer("read", *this, count, [&](std::size_t done) {
    return ::read(descriptor_, static_cast<char*>(buffer) + done, count - done);
  });
}

std::size_t File::read_at(std::int64_t offset, void* buffer, std::size_t count) const {
  return transfer("read", *this, count, [&](std::size_t done) {
    return pread(descriptor_, static_cast<char*>(buffer) + done, count - done,
                 offset + static_cast<std::int64_t>(done));
  });
}

void File::write(std::string_view bytes) const {
  const std::size_t written = transfer("write", *this, bytes.size(), [&](std::size_t done) {
    return ::write(descriptor_, bytes.data() + done, bytes.size() - done);
  });
  if (written != bytes.size()) fail_on_file("write", path_, ENOSPC);
}

void File::truncate(std::int64_t size) const {
  if (ftruncate(descriptor_, size) != 0) fail_on_file("write", path_, errno);
}

void File::sync() const {
  if (fdatasync(descriptor_) != 0) fail_on_file("write", path_, errno);
}

std::string read_text_file(const fs::path& path) {
  const File file(path, O_RDONLY);
  std::string text;
  text.reserve(static_cast<std::size_t>(file.size()));
  std::array<char, 1 << 15> block{};
  while (const std::size_t count = file.read(block.data(), block.size())) {
    text.append(block.data(), count);
  }
  text.erase(0, text.size() - without_byte_order_mark(text).size());
  return text;
}

fs::path temporary_sibling(const fs::path& path) {
  std::random_device random;
  return path.parent_path() / fmt::format(".warploom-{:08x}{:08x}.tmp", random(), random());
}

bool is_temporary_sibling(const fs::path& path) {
  return path.filename().string().starts_with(".warploom-") && path.extension() == ".tmp";
}

void write_file_with(const fs::path& path, const std::function<void(const File&)>& write) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    // A rename would replace the pipe or device itself.
    write(File(path, O_WRONLY));
    return;
  }

  // Writing through a link keeps the link.
  fs::path target = fs::canonical(path, error);
  if (error) target = path;
  std::optional<File> nameless = nameless_draft(target, path);
  const fs::path temporary = nameless ? temporary_sibling(target) : draft_path(target);
  const File file = nameless ? std::move(*nameless) : named_draft(temporary, path);
  try {
    if (fs::exists(old)) fchmod(file.descriptor(), static_cast<mode_t>(old.permissions()));
    write(file);
    file.sync();
    if (nameless && linkat(AT_FDCWD, path_in_proc(file).c_str(), AT_FDCWD, temporary.c_str(),
                           AT_SYMLINK_FOLLOW) != 0) {
      fail_on_file("write", path, errno);
    }
    if (rename(temporary.c_str(), target.c_str()) != 0) fail_on_file("write", path, errno);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
}

void write_file(const fs::path& path, std::initializer_list<std::string_view> parts) {
  write_file_with(path, [&](const File& file) {
    for (const std::string_view part : parts) file.write(part);
  });
}

void create_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail_on_file("create the folder", path, error.value());
}

bool path_exists(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0) return true;
  if (errno != ENOENT && errno != ENOTDIR) fail_on_file("examine", path, errno);
  return false;
}

}  // namespace warploom
