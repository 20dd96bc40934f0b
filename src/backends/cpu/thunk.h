#pragma once

// What the kernel families have in common.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/simd/loops.h"
#include "backends/cpu/thread_pool.h"
#include "base/arithmetic.h"
#include "compile/kernel.h"

namespace warploom::cpu {

/// Signed, as it multiplies offsets that may be negative.
inline std::int64_t element_bytes(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

/// What kernels are planned for.
struct Machine {
  SimdLoops loops;
  int threads = 1;
  std::int64_t l2_bytes = 0;
};

/// The memory of one run, and its threads.
struct Frame {
  ThreadPool* pool = nullptr;
  std::span<std::byte* const> storages;
  std::byte* shared_workspace = nullptr;
  std::byte* thread_workspaces = nullptr;
  std::size_t thread_workspace_bytes = 0;

  std::byte* workspace(int thread) const {
    return thread_workspaces + thread * thread_workspace_bytes;
  }

  /// Calls `task(index, workspace)` for each index, on all threads. False if that ever is.
  template <typename Task>
  bool run_checked(std::int64_t count, const Task& task) const {
    std::atomic<bool> good = true;
    pool->run(count, [&](std::int64_t index, int thread) {
      if (!task(index, workspace(thread))) good = false;
    });
    return good;
  }

  /// The element of `view` whose indices are all zero.
  std::byte* origin(const compile::View& view) const {
    return storages[view.storage] + view.offset() * element_bytes(view.dtype);
  }
};

/// Hands out parts of a workspace while a kernel is planned. Each starts on a cache line.
class WorkspacePlan {
 public:
  /// The offset of the new part.
  template <typename T>
  std::size_t reserve(std::int64_t count) {
    const std::size_t offset = bytes_;
    bytes_ += round_up(count * static_cast<std::int64_t>(sizeof(T)), cache_line);
    return offset;
  }

  std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

template <typename T>
T* part_at(std::byte* workspace, std::size_t offset) {
  return reinterpret_cast<T*>(workspace + offset);
}

/// One step, with every choice made. Immutable: all that a run changes is in its frame.
class Thunk {
 public:
  virtual ~Thunk() = default;

  virtual std::size_t thread_workspace_bytes() const = 0;
  virtual std::size_t shared_workspace_bytes() const { return 0; }

  /// False if an index or length was out of range.
  [[nodiscard]] virtual bool run(const Frame& frame) const = 0;
};

/// The size of the fewest equal pieces of `total`, each a multiple of `unit`, that do not exceed
/// `limit` (or one unit). The last piece may be smaller.
constexpr std::int64_t even_piece(std::int64_t total, std::int64_t limit, std::int64_t unit = 1) {
  const std::int64_t units = ceil_div(total, unit);
  const std::int64_t most = limit < unit ? 1 : limit / unit;
  return ceil_div(units, ceil_div(units, most)) * unit;
}

}  // namespace warploom::cpu
