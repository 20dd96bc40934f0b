#pragma once

#include <fcntl.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace warploom {

/// Throws "cannot <action> <path>: <the system's words for `code`>".
[[noreturn]] void fail_on_file(std::string_view action, const std::filesystem::path& path,
                               int code);

/// An open file, closed with the object. Its errors name the path.
class File {
 public:
  /// `flags` are those of open(2). A folder is refused.
  File(const std::filesystem::path& path, int flags);
  File(const std::filesystem::path& path, int flags, std::filesystem::path shown_as);
  File(File&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept;
  ~File();

  /// For reading. Anything else, such as a pipe that would wait for a writer, is refused with
  /// "cannot <action> <path>".
  static File regular(const std::filesystem::path& path, std::string_view action);

  /// A new file in the temporary folder. It vanishes when closed.
  static File scratch();

  /// Takes over an open descriptor.
  static File adopt(int descriptor, std::filesystem::path shown_as);
  static File standard_input();
  /// Has nothing to read.
  static File empty();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }

  /// Opens this file again for as long as it is open, even if it is a scratch file.
  std::filesystem::path location() const;

  /// False for pipes and devices, which have no size and cannot seek.
  bool is_regular() const;
  std::int64_t size() const;

  /// These return fewer than `count` bytes only at the end of the file.
  std::size_t read(void* buffer, std::size_t count) const;
  std::size_t read_at(std::int64_t offset, void* buffer, std::size_t count) const;

  /// Waits for only one byte, and gives none only at the end.
  std::size_t read_some(void* buffer, std::size_t most) const;

  void write(std::string_view bytes) const;
  void truncate(std::int64_t size) const;

  /// Waits until what was written is on the disk.
  void sync() const;

  /// The lock is exclusive, and lasts until the file is closed or the process dies.
  void lock() const;
  /// False if another has the lock.
  bool try_lock() const;

 private:
  File() = default;

  std::filesystem::path path_;
  int descriptor_ = -1;
};

/// The whole file, less any UTF-8 byte order mark.
std::string read_text_file(const std::filesystem::path& path);

/// Replaces `path` with the joined `parts` in one step: a failure leaves the old file, or none.
void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);
inline void write_file(const std::filesystem::path& path, std::string_view contents) {
  write_file(path, {contents});
}

/// The same, for contents that `write` makes piece by piece.
void write_file_with(const std::filesystem::path& path,
                     const std::function<void(const File&)>& write);

/// An unused name in the folder of `path`, from which a rename to `path` is atomic.
std::filesystem::path temporary_sibling(const std::filesystem::path& path);
bool is_temporary_sibling(const std::filesystem::path& path);

/// Creates a folder and its parents, unless it exists.
void create_folder(const std::filesystem::path& path);

/// If not, errno has the reason.
bool can_write_in(const std::filesystem::path& folder);

/// Follows links. Throws if the system will not say, as when a folder on the way is closed.
bool path_exists(const std::filesystem::path& path);

}  // namespace warploom
