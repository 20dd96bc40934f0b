#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/files.h"

namespace warploom {

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const File file(path, O_RDONLY | O_NONBLOCK);
  if (!file.is_regular()) {
    fail(ErrorKind::io, "cannot map {}: it is not a regular file", path.string());
  }
  std::error_code has_none;
  real_path_ = std::filesystem::canonical(path, has_none);
  size_ = static_cast<std::size_t>(file.size());
  if (size_ == 0) return;
  void* mapping = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (mapping == MAP_FAILED) fail_on_file("map", path, errno);
  data_ = static_cast<std::byte*>(mapping);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

void MappedFile::evict(std::span<const std::byte> range) const {
  // On memory outside this mapping, MADV_DONTNEED would destroy data.
  const std::int64_t offset =
      reinterpret_cast<std::intptr_t>(range.data()) - reinterpret_cast<std::intptr_t>(data_);
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  const std::int64_t begin = round_up(std::max<std::int64_t>(offset, 0), page);
  const std::int64_t end = std::min(offset + std::ssize(range), std::ssize(bytes())) / page * page;
  if (begin < end) madvise(data_ + begin, static_cast<std::size_t>(end - begin), MADV_DONTNEED);
}

}  // namespace warploom
