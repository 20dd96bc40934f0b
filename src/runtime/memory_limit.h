#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/backend.h"

namespace warploom::runtime {

/// Holds a device to DeviceOptions::gpu_memory. Thread-safe.
class MemoryLimit {
 public:
  /// With 0 `bytes`, it counts nothing.
  MemoryLimit(const Backend& backend, std::size_t bytes);

  std::size_t free_bytes() const;

  /// They count as used while the result lives. Throws if they are too many.
  std::shared_ptr<void> claim(std::size_t bytes);

  /// Claims `bytes` for as long as the memory that `make` gives lives.
  std::shared_ptr<Memory> allocate(std::size_t bytes,
                                   const std::function<std::shared_ptr<Memory>()>& make);

  /// Free bytes that someone is going to need, and that the weights of others are to leave.
  using Promise = std::atomic<std::size_t>;
  /// It counts for as long as it lives.
  std::shared_ptr<Promise> promise();
  std::size_t promised_bytes();

 private:
  const Backend& backend_;
  std::size_t limit_;
  /// A buffer may outlive its device.
  std::shared_ptr<std::atomic<std::size_t>> used_ = std::make_shared<std::atomic<std::size_t>>();
  std::mutex mutex_;
  std::vector<std::weak_ptr<Promise>> promises_;
};

}  // namespace warploom::runtime
