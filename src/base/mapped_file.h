#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

#include "warploom/array.h"

namespace warploom {

/// A file mapped read-only. Its pages are read on first use and shared with other processes.
class MappedFile final : public ArrayOwner {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() override;

  std::span<const std::byte> bytes() const { return {data_, size_}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

  /// Drops the pages that lie wholly inside `range`; a later read fetches them again.
  void evict(std::span<const std::byte> range) const override;
  std::string file() const override { return real_path_; }

 private:
  std::string real_path_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace warploom
