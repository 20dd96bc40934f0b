#pragma once

// Owning wrappers around the CUDA driver API.

#include <cuda.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include "runtime/backend.h"

namespace warploom::cuda {

/// Throws, naming `action`, unless the call succeeded.
void check(CUresult result, std::string_view action);

/// Waits for a copy that was started on this thread's own stream.
void finish_copy(CUresult started);

template <auto Destroy>
struct Destroyer {
  template <typename Handle>
  void operator()(Handle handle) const {
    Destroy(handle);
  }
};

/// A handle of a C library, and the function that ends its life.
template <typename Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

/// Starts the driver.
int device_count();
DeviceInfo describe_device(int index);

/// One GPU and its primary context, which other CUDA libraries in the process share.
class Gpu {
 public:
  explicit Gpu(int index);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  /// Makes the context current on this thread while it lives.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) { cuCtxPushCurrent(gpu.context_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { cuCtxPopCurrent(nullptr); }
  };

  const DeviceInfo& info() const { return info_; }
  /// The compute capability, such as 90 for Hopper. WARPLOOM_CUDA_ARCHITECTURE lowers it, so that
  /// the kernels of older cards can be tested on a newer one.
  int architecture() const { return architecture_; }
  bool poses_as_older() const { return poses_as_older_; }
  int multiprocessors() const { return multiprocessors_; }
  /// The most that one block may have.
  int shared_memory_bytes() const { return shared_memory_bytes_; }
  std::size_t free_bytes() const;

 private:
  DeviceInfo info_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  int architecture_ = 0;
  int multiprocessors_ = 0;
  int shared_memory_bytes_ = 0;
  bool poses_as_older_ = false;
};

class DeviceMemory final : public runtime::Memory {
 public:
  /// Not initialised.
  DeviceMemory(std::shared_ptr<const Gpu> gpu, std::size_t bytes);
  /// Memory that stays the caller's. Throws unless it is this GPU's, and aligned as ours would be.
  DeviceMemory(std::shared_ptr<const Gpu> gpu, void* borrowed, std::size_t bytes);
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory() override;

  std::size_t size() const override { return size_; }
  void write(std::span<const std::byte> bytes) override;
  void read(std::span<std::byte> bytes) const override;
  void* pointer() const override;
  void clear();

  CUdeviceptr address() const { return address_; }

 private:
  std::shared_ptr<const Gpu> gpu_;
  CUdeviceptr address_ = 0;
  std::size_t size_;
  bool is_borrowed_ = false;
};

inline CUdeviceptr address_of(const runtime::Memory& memory) {
  return static_cast<const DeviceMemory&>(memory).address();
}

/// The libraries take device addresses as pointers.
inline void* as_pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace warploom::cuda
