#include "base/files.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/file_calls.h"
#include "base/windows/system.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

DWORD part_of(std::size_t count) { return std::min<std::size_t>(count, 1 << 30); }

/// Only with this prefix may a path be longer than 260 characters.
std::wstring of_any_length(const fs::path& path) {
  std::error_code error;
  const std::wstring whole = fs::absolute(path, error).native();
  if (whole.size() < MAX_PATH - 12 || whole.starts_with(LR"(\\)")) return path.native();
  return LR"(\\?\)" + whole;
}

int open_with(const fs::path& path, int flags, DWORD attributes) {
  const int mode = flags & O_ACCMODE;
  const DWORD access =
      (mode != O_WRONLY ? GENERIC_READ : 0) | (mode != O_RDONLY ? GENERIC_WRITE : 0);
  const DWORD creation = (flags & O_CREAT) == 0   ? OPEN_EXISTING
                         : (flags & O_EXCL) != 0  ? CREATE_NEW
                         : (flags & O_TRUNC) != 0 ? CREATE_ALWAYS
                                                  : OPEN_ALWAYS;
  const HANDLE handle = CreateFileW(of_any_length(path).c_str(), access, windows::shared_with_all,
                                    nullptr, creation, attributes, nullptr);
  if (handle != INVALID_HANDLE_VALUE)
    return _open_osfhandle(reinterpret_cast<std::intptr_t>(handle),
                           O_NOINHERIT | (flags & O_APPEND));
  windows::failed();
  const int cause = errno;
  std::error_code error;
  errno = fs::is_directory(path, error) ? EISDIR : cause;
  return -1;
}

std::int64_t read_from(int descriptor, void* buffer, std::size_t count, OVERLAPPED* place) {
  DWORD done = 0;
  if (ReadFile(windows::handle_of(descriptor), buffer, part_of(count), &done, place)) return done;
  const DWORD error = GetLastError();
  return error == ERROR_HANDLE_EOF || error == ERROR_BROKEN_PIPE ? 0 : windows::failed();
}

}  // namespace

int windows::failed() {
  const std::error_condition error = std::system_category().default_error_condition(GetLastError());
  errno = error.category() == std::generic_category() ? error.value() : EIO;
  return -1;
}

namespace file_calls {

int open(const fs::path& path, int flags, bool /*at_once*/) {
  return open_with(path, flags, FILE_ATTRIBUTE_NORMAL);
}

int duplicate(int descriptor) { return _dup(descriptor); }

std::int64_t read(int descriptor, void* buffer, std::size_t count) {
  return read_from(descriptor, buffer, count, nullptr);
}

// Unlike pread, this moves the file's position.
std::int64_t read_at(int descriptor, void* buffer, std::size_t count, std::int64_t offset) {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return read_from(descriptor, buffer, count, &place);
}

std::int64_t write(int descriptor, const void* bytes, std::size_t count) {
  return _write(descriptor, bytes, part_of(count));
}

int truncate(int descriptor, std::int64_t size) {
  return _chsize_s(descriptor, size) == 0 ? 0 : -1;
}

int sync(int descriptor) { return _commit(descriptor); }

// The first byte, which is what huggingface_hub locks.
int lock(int descriptor, bool waits) {
  OVERLAPPED start{};
  const DWORD flags = LOCKFILE_EXCLUSIVE_LOCK | (waits ? 0 : LOCKFILE_FAIL_IMMEDIATELY);
  if (LockFileEx(windows::handle_of(descriptor), flags, 0, 1, 0, &start)) return 0;
  if (GetLastError() != ERROR_LOCK_VIOLATION) return windows::failed();
  errno = EWOULDBLOCK;
  return -1;
}

void replace(const fs::path& target, const fs::path& shown_as,
             const std::function<void(const File&)>& write) {
  const fs::path temporary = temporary_sibling(target);
  const File file(temporary, O_WRONLY | O_CREAT | O_EXCL, shown_as);
  try {
    write(file);
    file.sync();
    if (!MoveFileExW(of_any_length(temporary).c_str(), of_any_length(target).c_str(),
                     MOVEFILE_REPLACE_EXISTING)) {
      windows::failed();
      fail_on_file("write", shown_as, errno);
    }
  } catch (...) {
    DeleteFileW(of_any_length(temporary).c_str());
    throw;
  }
}

}  // namespace file_calls

File File::scratch() {
  std::error_code error;
  const fs::path folder = fs::temp_directory_path(error);
  if (error) fail_on_file("use", "the temporary folder (TEMP)", error.value());
  File file;
  file.path_ = temporary_sibling(folder / "scratch");
  file.descriptor_ = open_with(file.path_, O_RDWR | O_CREAT | O_EXCL,
                               FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE);
  if (file.descriptor_ < 0) fail_on_file("create a file in", folder, errno);
  return file;
}

File File::empty() { return {"NUL", O_RDONLY}; }

fs::path File::location() const { return path_; }

// Only trying tells what the access lists allow.
bool can_write_in(const fs::path& folder) {
  const int probe = open_with(temporary_sibling(folder / "probe"), O_WRONLY | O_CREAT | O_EXCL,
                              FILE_FLAG_DELETE_ON_CLOSE);
  return probe >= 0 && _close(probe) == 0;
}

}  // namespace warploom
