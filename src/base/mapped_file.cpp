#include "base/mapped_file.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/files.h"
#include "base/pages.h"

namespace warploom {

MappedFile::MappedFile(const std::filesystem::path& path) {
  const File file = File::regular(path, "map");
  std::error_code has_none;
  real_path_ = std::filesystem::canonical(path, has_none).string();
  size_ = static_cast<std::size_t>(file.size());
  if (size_ > 0) data_ = map_file(file, size_);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) unmap_file(data_, size_);
}

void MappedFile::evict(std::span<const std::byte> range) const {
  const std::int64_t offset =
      reinterpret_cast<std::intptr_t>(range.data()) - reinterpret_cast<std::intptr_t>(data_);
  const auto page = static_cast<std::int64_t>(page_size());
  const std::int64_t begin = round_up(std::max<std::int64_t>(offset, 0), page);
  const std::int64_t end = std::min(offset + std::ssize(range), std::ssize(bytes())) / page * page;
  if (begin < end) drop_pages(data_ + begin, static_cast<std::size_t>(end - begin));
}

}  // namespace warploom
