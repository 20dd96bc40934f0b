#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/array.h"
#include "warploom/cache.h"
#include "warploom/reporter.h"

namespace warploom {

namespace runtime {
class Memory;
struct ContextState;
struct DeviceState;
}  // namespace runtime

struct DeviceInfo {
  std::string name;         ///< What Device accepts, such as "cpu" or "cuda:0".
  std::string description;  ///< The hardware; or, if not `available`, why not.
  std::size_t memory_bytes = 0;
  bool available = true;
  bool emulated = false;  ///< A GPU's driver in software, such as lavapipe; "auto" never picks one.
};

/// Every device, and one unavailable entry for each backend that has none.
std::vector<DeviceInfo> list_devices();

struct DeviceOptions {
  int threads = 0;  ///< CPU threads; 0 takes what affinity and the container's quota allow.
  CacheOptions cache;

  /// Hears of compiling, and of trouble with the cache, while the device lives.
  Reporter reporter;

  bool strict = false;  ///< Sets CompileOptions::strict for everything compiled for the device.

  /// The most bytes of a GPU that weights, buffers and scratch may take together; 0 is all that
  /// it has. The CPU ignores it.
  std::size_t gpu_memory = 0;
};

/// An opened device. Copies share its threads and its prepared weights. Thread-safe.
class Device {
 public:
  /// "auto", "cpu", "cuda[:N]" or "vulkan[:N]". "auto" prefers a GPU; a missing device throws.
  explicit Device(std::string_view name = "auto", const DeviceOptions& options = {});

  const DeviceInfo& info() const;

  /// About how many more bytes could be allocated now. Other processes may change it at any time.
  std::size_t free_memory() const;

  /// For the runtime; the type is not public.
  explicit Device(std::shared_ptr<runtime::DeviceState> state) : state_(std::move(state)) {}
  runtime::DeviceState& state() const { return *state_; }

 private:
  std::shared_ptr<runtime::DeviceState> state_;
};

/// An array in a device's memory. Copies refer to the same memory.
class Buffer {
 public:
  Buffer() = default;

  /// Filled with zeros.
  Buffer(const Device& device, TensorType type);
  Buffer(const Device& device, const Array& contents);

  /// Refers to dense memory of the caller's, which `owner`, if any, keeps alive. On the CPU it must
  /// be aligned for its elements, and on CUDA to 256 bytes. Other devices refuse. Work of the
  /// caller's on it must have finished before a run starts.
  static Buffer borrow(const Device& device, TensorType type, void* address,
                       std::shared_ptr<void> owner = {});

  explicit operator bool() const { return memory_ != nullptr; }
  const TensorType& type() const { return type_; }

  /// The name of its device, such as "cuda:0".
  const std::string& device_name() const { return device_; }

  /// A host pointer on the CPU, a device pointer on CUDA, and null on other devices.
  void* address() const;

  /// `contents` must have the buffer's type.
  void write(const Array& contents);
  Array read() const;

  /// These copy only as many leading elements as the span has. They do not wait for queued runs.
  template <typename T>
  void write_first(std::span<const T> values) {
    write_bytes(dtype_of<T>(), std::as_bytes(values));
  }
  template <typename T>
  void read_first(std::span<T> values) const {
    read_bytes(dtype_of<T>(), std::as_writable_bytes(values));
  }

 private:
  friend class Context;
  friend struct runtime::ContextState;

  void write_bytes(DType dtype, std::span<const std::byte> bytes);
  void read_bytes(DType dtype, std::span<std::byte> bytes) const;
  void require_room(DType dtype, std::size_t bytes) const;
  runtime::Memory& memory() const;

  TensorType type_;
  std::string device_;
  std::shared_ptr<runtime::Memory> memory_;
};

}  // namespace warploom
