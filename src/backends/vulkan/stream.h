#pragma once

#include <deque>
#include <memory>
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

using SharedFence = std::shared_ptr<const Owned<VkFence>>;

/// Copies that are gathered and then submitted at once, in order. Ranges must be held or stay
/// allocated, and the bytes of a download in place, until a flush. Used by one thread at a time.
class Stream {
 public:
  /// `staging_bytes` are allocated when a copy first needs them.
  Stream(Gpu& gpu, std::size_t staging_bytes);

  void upload(const Range& to, std::span<const std::byte> bytes);
  void download(const Range& from, std::span<std::byte> bytes);
  void clear(const Range& range);

  /// Keeps something alive until the next jobs have ended.
  void hold(std::shared_ptr<const void> object) { held_.push_back(std::move(object)); }

  /// Runs what was gathered, then each of `work` as a job of its own, and waits for all jobs.
  void flush(std::span<const Commands> work = {});
  /// The same without the wait. Downloads still arrive only with a flush.
  SharedFence queue(std::span<const Commands> work);
  /// Forgets what was gathered, and waits for what was queued.
  void discard();

 private:
  struct Download {
    const std::byte* staged;
    std::span<std::byte> bytes;
  };

  struct Queued {
    SharedFence fence;
    Commands copies;
    std::vector<std::shared_ptr<const void>> held;
  };

  /// Queued jobs may still use the memory, or have yet to write it.
  bool is_direct(const Range& range) const { return range.mapped != nullptr && queued_.empty(); }
  void submit(std::span<const Commands> work, VkFence fence);
  void retire_oldest();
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
  std::vector<std::shared_ptr<const void>> held_;
  std::deque<Queued> queued_;
  std::vector<Commands> spare_;
  std::size_t staged_bytes_ = 0;
  bool is_recording_ = false;
};

}  // namespace warploom::vulkan
