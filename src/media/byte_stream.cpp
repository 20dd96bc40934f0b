#include "media/byte_stream.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "base/fail.h"

namespace warploom::media {

// Standard input is not opened by its path, as that fails when it is a socket.
ByteStream::ByteStream(const std::filesystem::path& path)
    : ByteStream(path == "-" ? duplicate(STDIN_FILENO, "standard input")
                             : ByteStream(File(path, O_RDONLY), path.string())) {}

ByteStream::ByteStream(File file, std::string name)
    : name_(std::move(name)), file_(std::move(file)) {
  if (file_.is_regular()) size_ = file_.size();
}

ByteStream ByteStream::duplicate(int descriptor, std::string name) {
  File file("/dev/null", O_RDONLY, name);
  if (dup3(descriptor, file.descriptor(), O_CLOEXEC) < 0) fail_on_file("read", name, errno);
  return {std::move(file), std::move(name)};
}

std::string ByteStream::peek(std::int64_t offset, std::size_t count) {
  constexpr std::int64_t most_in_memory = 1 << 20;
  const std::int64_t end = offset + static_cast<std::int64_t>(count);
  if (end > most_in_memory) make_seekable();
  if (!size_ && end > taken_) {
    peeked_.resize(end);
    taken_ += static_cast<std::int64_t>(file_.read(peeked_.data() + taken_, end - taken_));
    peeked_.resize(taken_);
  }
  if (!size_) return offset < taken_ ? peeked_.substr(offset, count) : "";
  std::string bytes(count, '\0');
  bytes.resize(file_.read_at(offset, bytes.data(), count));
  return bytes;
}

std::size_t ByteStream::read(std::int64_t offset, void* buffer, std::size_t count) {
  if (size_) return file_.read_at(offset, buffer, count);
  auto* bytes = static_cast<char*>(buffer);
  const std::size_t again = offset < std::ssize(peeked_) ? peeked_.copy(bytes, count, offset) : 0;
  if (again == count) return count;
  if (offset + static_cast<std::int64_t>(again) != taken_) {
    fail(ErrorKind::io, "cannot seek in {}, as it is a pipe", name_);
  }
  const std::size_t fresh = file_.read(bytes + again, count - again);
  taken_ += static_cast<std::int64_t>(fresh);
  return again + fresh;
}

void ByteStream::make_seekable() {
  if (size_) return;
  File copy = File::scratch();
  copy.write(std::exchange(peeked_, {}));
  std::string block(1 << 16, '\0');
  while (const std::size_t count = file_.read(block.data(), block.size())) {
    copy.write({block.data(), count});
  }
  size_ = copy.size();
  file_ = std::move(copy);
}

}  // namespace warploom::media
