#pragma once

// What a backend implements. A plug-in exports one function, `warploom_plugin`, of type
// PluginEntry.

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "compile/target.h"
#include "warploom/device.h"

namespace warploom::runtime {

/// A block of device memory. It keeps alive whatever it needs to free itself.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual std::size_t size() const = 0;

  /// Both copy from the start of the block, and return when done.
  virtual void write(std::span<const std::byte> bytes) = 0;
  virtual void read(std::span<std::byte> bytes) const = 0;
};

/// Thrown by Instance::run when a step meets an index or length out of range.
struct IndexFault {
  int step = 0;
};

/// A module's arena and other per-context resources. Used by one thread at a time.
class Instance {
 public:
  virtual ~Instance() = default;

  /// Sets the memory of each port, by storage id. Called before the first run, and after a change.
  virtual void bind(std::span<Memory* const> ports) = 0;

  /// Like Memory::write and Memory::read, but others see staged bytes only after a run or a wait.
  virtual void stage(Memory& port, std::span<const std::byte> bytes) { port.write(bytes); }
  virtual void fetch(const Memory& port, std::span<std::byte> bytes) { port.read(bytes); }
  virtual void wait() {}

  /// Runs every step and waits. Allocates nothing, except in the first run after bind.
  virtual void run() = 0;

  /// Like run, and gives the time of each step.
  virtual void run_timed(std::span<double> milliseconds) = 0;
};

/// A program whose steps have become thunks: calls with every choice already made. Immutable.
class Module {
 public:
  virtual ~Module() = default;

  /// Bytes that an instance needs beyond the program's arena.
  virtual std::size_t workspace_bytes() const = 0;

  /// The module outlives its instances.
  virtual std::unique_ptr<Instance> instantiate() const = 0;
};

/// One opened device. Thread-safe.
class Backend : public compile::Target {
 public:
  virtual const DeviceInfo& info() const = 0;

  /// Filled with zeros.
  virtual std::shared_ptr<Memory> allocate(std::size_t bytes) = 0;

  /// Puts a weight on the device, never to be written. A packed one is [batch, parts * n, k].
  virtual std::shared_ptr<Memory> load_weight(const Array& weight, compile::WeightForm form) = 0;

  /// `weights` is indexed by storage id, and null for other storages. The program, the weights and
  /// the backend outlive the module.
  virtual std::unique_ptr<Module> load(const compile::Program& program,
                                       std::span<Memory* const> weights) = 0;
};

/// The one backend that is built in. Its memory is host memory.
std::unique_ptr<Backend> open_cpu_backend(const DeviceOptions& options);

/// Changes whenever this header or those that it includes do.
constexpr int plugin_abi_version = 1;

struct Plugin {
  int abi_version = plugin_abi_version;
  std::vector<DeviceInfo> (*list_devices)() = nullptr;
  std::unique_ptr<Backend> (*open)(int index, const DeviceOptions& options) = nullptr;
};

using PluginEntry = const Plugin* (*)();

}  // namespace warploom::runtime
