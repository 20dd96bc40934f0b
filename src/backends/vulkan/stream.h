#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/vulkan/gpu.h"

namespace warploom::vulkan {

/// A command buffer. What it records comes after all earlier work, and is then visible to the host.
class Commands {
 public:
  explicit Commands(const Gpu& gpu);

  /// Forgets what was recorded before.
  VkCommandBuffer begin();
  void end();
  VkCommandBuffer handle() const { return buffer_; }

  /// Later dispatches wait for earlier ones.
  void order_dispatches();
  /// Later commands of any kind wait for earlier ones.
  void order_everything();

 private:
  VkDevice device_;
  Owned<VkCommandPool> pool_;
  VkCommandBuffer buffer_ = nullptr;
};

/// Copies that are gathered and then submitted at once, in order. Ranges must stay allocated, and
/// the bytes of a download in place, until a flush. Used by one thread at a time.
class Stream {
 public:
  /// `staging_bytes` are allocated when a copy first needs them.
  Stream(Gpu& gpu, std::size_t staging_bytes);

  void upload(const Range& to, std::span<const std::byte> bytes);
  void download(const Range& from, std::span<std::byte> bytes);
  void clear(const Range& range);

  /// Runs what was gathered, then each of `work` as a job of its own, and waits.
  void flush(std::span<const Commands> work = {});
  /// Forgets what was gathered.
  void discard();

 private:
  struct Download {
    const std::byte* staged;
    std::span<std::byte> bytes;
  };

  /// Staging memory for the first of `bytes` bytes, or for all of them.
  Range reserve(std::size_t bytes);
  VkCommandBuffer next_command();
  void copy(const Range& from, const Range& to);

  Gpu& gpu_;
  std::size_t staging_bytes_;
  std::optional<Allocation> staging_;
  Commands commands_;
  Owned<VkFence> fence_;
  std::vector<Download> downloads_;
  std::size_t staged_bytes_ = 0;
  bool is_recording_ = false;
};

}  // namespace warploom::vulkan
