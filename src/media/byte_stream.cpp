#include "media/byte_stream.h"

#include <algorithm>

#include "base/fail.h"

namespace warploom::media {
namespace {

constexpr std::int64_t block_bytes = 1 << 16;

}  // namespace

ByteStream::ByteStream(const std::filesystem::path& path)
    : ByteStream(path == "-" ? ByteStream(File::standard_input(), "standard input")
                             : ByteStream(File(path, O_RDONLY), path.string())) {}

ByteStream::ByteStream(File file, std::string name)
    : name_(std::move(name)), file_(std::make_shared<File>(std::move(file))) {
  if (file_->is_regular()) size_ = file_->size();
}

std::string ByteStream::peek(std::int64_t offset, std::size_t count) {
  constexpr std::int64_t most_in_memory = 1 << 20;
  const std::int64_t end = offset + static_cast<std::int64_t>(count);
  if (end > most_in_memory) make_seekable();
  if (!size_ && end > taken_) {
    peeked_.resize(end);
    taken_ += static_cast<std::int64_t>(file_->read(peeked_.data() + taken_, end - taken_));
    peeked_.resize(taken_);
  }
  if (!size_) return offset < taken_ ? peeked_.substr(offset, count) : "";
  std::string bytes(count, '\0');
  bytes.resize(read(offset, bytes.data(), count));
  return bytes;
}

std::size_t ByteStream::read(std::int64_t offset, void* buffer, std::size_t count) {
  if (size_) {
    const std::size_t left = std::max<std::int64_t>(*size_ - offset, 0);
    return file_->read_at(origin_ + offset, buffer, std::min(count, left));
  }
  auto* bytes = static_cast<char*>(buffer);
  const std::size_t again = offset < std::ssize(peeked_) ? peeked_.copy(bytes, count, offset) : 0;
  if (again == count) return count;
  if (offset + static_cast<std::int64_t>(again) != taken_) {
    fail(ErrorKind::io, "cannot seek in {}, as it is a pipe", name_);
  }
  const std::size_t fresh = file_->read(bytes + again, count - again);
  taken_ += static_cast<std::int64_t>(fresh);
  return again + fresh;
}

ByteStream ByteStream::slice(std::int64_t begin, std::int64_t end) const {
  ByteStream part = *this;
  part.origin_ += begin;
  part.size_ = std::max<std::int64_t>(end - begin, 0);
  return part;
}

ByteStream ByteStream::rest(std::int64_t offset) {
  if (size_) return slice(offset, *size_);
  std::string block(block_bytes, '\0');
  while (taken_ < offset) {
    if (read(taken_, block.data(), std::min(block_bytes, offset - taken_)) == 0) break;
  }
  ByteStream tail = *this;
  tail.peeked_.erase(0, offset);
  tail.taken_ = std::ssize(tail.peeked_);
  return tail;
}

void ByteStream::make_seekable() {
  if (!size_) copy_to_scratch();
}

const File& ByteStream::file() {
  if (origin_ > 0 || !size_ || *size_ != file_->size()) copy_to_scratch();
  return *file_;
}

void ByteStream::copy_to_scratch() {
  File copy = File::scratch();
  std::string block(block_bytes, '\0');
  std::int64_t offset = 0;
  while (const std::size_t count = read(offset, block.data(), block.size())) {
    copy.write({block.data(), count});
    offset += static_cast<std::int64_t>(count);
  }
  *this = ByteStream(std::move(copy), name_);
}

}  // namespace warploom::media
