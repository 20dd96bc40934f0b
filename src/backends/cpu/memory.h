#pragma once

#include <cstddef>
#include <optional>

#include "base/host_block.h"
#include "runtime/backend.h"

namespace warploom::cpu {

/// Memory that kernels address directly: a block of its own, or a weight where it is mapped.
class HostMemory : public runtime::Memory {
 public:
  explicit HostMemory(std::size_t bytes);
  explicit HostMemory(Array weight);
  explicit HostMemory(std::span<std::byte> borrowed)
      : data_(borrowed.data()), size_(borrowed.size()) {}

  /// For a block that may be used only here and there, as a cache is.
  void avoid_huge_pages() const;

  std::byte* data() const { return data_; }

  std::size_t size() const override { return size_; }
  void write(std::span<const std::byte> bytes) override;
  void read(std::span<std::byte> bytes) const override;
  void* pointer() const override { return data_; }

 private:
  void require_room(std::size_t bytes) const;

  std::optional<HostBlock> block_;
  Array weight_;
  std::byte* data_;
  std::size_t size_;
};

}  // namespace warploom::cpu
