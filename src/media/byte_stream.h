#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/files.h"

namespace warploom::media {

/// The bytes of a file or a pipe, by offset. In a pipe, what was peeked at can be read again, and
/// the rest can be read once, in order, by only one of the copies.
class ByteStream {
 public:
  /// "-" is standard input.
  explicit ByteStream(const std::filesystem::path& path);
  ByteStream(File file, std::string name);

  const std::string& name() const { return name_; }

  /// Unknown for a pipe.
  std::optional<std::int64_t> size() const { return size_; }

  /// Both give fewer than `count` bytes only at the end.
  std::string peek(std::int64_t offset, std::size_t count);
  std::size_t read(std::int64_t offset, void* buffer, std::size_t count);

  /// What lies between two offsets of a stream that has a size.
  ByteStream slice(std::int64_t begin, std::int64_t end) const;

  /// Everything from `offset` on. A pipe is read up to there.
  ByteStream rest(std::int64_t offset);

  /// Copies a pipe, which has only been peeked at, to a temporary file, for decoders that seek.
  void make_seekable();

  /// A file that holds these bytes and no others, for another program.
  const File& file();

 private:
  void copy_to_scratch();

  std::string name_;
  std::shared_ptr<const File> file_;
  std::int64_t origin_ = 0;  ///< Where a slice starts in its file.
  std::optional<std::int64_t> size_;
  std::string peeked_;
  std::int64_t taken_ = 0;  ///< How much has left the pipe.
};

}  // namespace warploom::media
