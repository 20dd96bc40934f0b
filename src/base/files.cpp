#include "base/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>
#include <system_error>

#include "base/fail.h"
#include "base/file_calls.h"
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
    const std::int64_t moved = step(done);
    if (moved == 0) break;
    if (moved > 0) {
      done += static_cast<std::size_t>(moved);
    } else if (errno != EINTR) {
      fail_on_file(action, file.path(), errno);
    }
  }
  return done;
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
  descriptor_ = file_calls::open(path, flags, false);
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

File File::regular(const fs::path& path, std::string_view action) {
  File file = adopt(file_calls::open(path, O_RDONLY, true), path);
  if (S_ISDIR(status_of(file).st_mode)) fail_on_file("read", path, EISDIR);
  if (!file.is_regular())
    fail(ErrorKind::io, "cannot {} {}: it is not a regular file", action, path.string());
  return file;
}

File File::adopt(int descriptor, fs::path shown_as) {
  if (descriptor < 0) fail_on_file("read", shown_as, errno);
  File file;
  file.path_ = std::move(shown_as);
  file.descriptor_ = descriptor;
  return file;
}

// It is not opened by its path, as that fails when it is a socket.
File File::standard_input() {
  fs::path name = "standard input";
  return adopt(file_calls::duplicate(STDIN_FILENO), std::move(name));
}

bool File::is_regular() const { return S_ISREG(status_of(*this).st_mode); }

std::int64_t File::size() const { return status_of(*this).st_size; }

std::size_t File::read(void* buffer, std::size_t count) const {
  return transfer("read", *this, count, [&](std::size_t done) {
    return file_calls::read(descriptor_, static_cast<char*>(buffer) + done, count - done);
  });
}

std::size_t File::read_some(void* buffer, std::size_t most) const {
  return transfer("read", *this, 1, [&](std::size_t /*done*/) {
    return file_calls::read(descriptor_, buffer, most);
  });
}

std::size_t File::read_at(std::int64_t offset, void* buffer, std::size_t count) const {
  return transfer("read", *this, count, [&](std::size_t done) {
    return file_calls::read_at(descriptor_, static_cast<char*>(buffer) + done, count - done,
                               offset + static_cast<std::int64_t>(done));
  });
}

void File::write(std::string_view bytes) const {
  const std::size_t written = transfer("write", *this, bytes.size(), [&](std::size_t done) {
    return file_calls::write(descriptor_, bytes.data() + done, bytes.size() - done);
  });
  if (written != bytes.size()) fail_on_file("write", path_, ENOSPC);
}

void File::truncate(std::int64_t size) const {
  if (file_calls::truncate(descriptor_, size) != 0) fail_on_file("write", path_, errno);
}

void File::sync() const {
  if (file_calls::sync(descriptor_) != 0) fail_on_file("write", path_, errno);
}

void File::lock() const {
  while (file_calls::lock(descriptor_, true) != 0) {
    if (errno != EINTR) fail_on_file("lock", path_, errno);
  }
}

bool File::try_lock() const {
  if (file_calls::lock(descriptor_, false) == 0) return true;
  if (errno != EWOULDBLOCK) fail_on_file("lock", path_, errno);
  return false;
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
  const fs::path target = fs::canonical(path, error);
  file_calls::replace(error ? path : target, path, write);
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
  std::error_code error;
  const bool exists = fs::exists(path, error);
  if (error) fail_on_file("examine", path, error.value());
  return exists;
}

}  // namespace warploom
