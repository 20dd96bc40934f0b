#pragma once

// What a backend implements. A plug-in exports one function, `warploom_plugin`, of type
// PluginEntry.

#include <cstddef>
#include <memory>
#include <optional>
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

  /// What other libraries know the block by; see Buffer::address.
  virtual void* pointer() const { return nullptr; }
};

/// Thrown by Instance::run when a step meets an index or length out of range.
struct IndexFault {
  int step = 0;
};

/// Thrown by Instance::run when a guarded store has overflowed, in place of any IndexFault.
struct RangeFault {};

/// The end of a queued run. It may outlive its instance.
class Fence {
 public:
  virtual ~Fence() = default;

  virtual bool is_done() const = 0;
  /// Throws the faults that runs have met since the last were thrown.
  virtual void wait() = 0;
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

  /// Runs the steps of one of the program's device segments, and waits. Allocates nothing, except
  /// in its first run after bind.
  virtual void run(int segment) = 0;

  /// Like run, but it need not wait. Null if it has.
  virtual std::shared_ptr<Fence> submit(int segment, std::optional<void*> /*stream*/) {
    run(segment);
    return nullptr;
  }
  /// Puts what follows after the work that is queued on a stream of the caller's.
  virtual void follow(void* /*stream*/) {}
  /// The same for a run of another instance on this device.
  virtual void follow(Fence& fence) { fence.wait(); }

  /// Like run, and sets the times of the segment's steps. `milliseconds` has one for every step of
  /// the program.
  virtual void run_timed(int segment, std::span<double> milliseconds) = 0;

  // The rest is for host segments, and is asked only of ports and scratch storages, after bind.

  /// Like run, but it need not wait, and may leave its faults to the next run or finish.
  virtual void start(int segment) { run(segment); }
  /// Like wait, and throws the faults of what was started.
  virtual void finish() { wait(); }

  /// A storage's first byte, if the host can read it about as fast as its own memory, else null.
  /// The host sees the device's writes after a run or a wait, and later runs see the host's.
  /// Valid until the next bind.
  virtual std::byte* map(compile::StorageId /*storage*/) { return nullptr; }

  /// Copy from or to a storage that cannot be mapped, `offset` bytes in. They are ordered with runs
  /// and with each other, but need not finish, or be done with `bytes`, until a run or a wait.
  virtual void download(compile::StorageId storage, std::size_t offset,
                        std::span<std::byte> bytes) = 0;
  virtual void upload(compile::StorageId storage, std::size_t offset,
                      std::span<const std::byte> bytes) = 0;
};

/// A program whose steps have become thunks: calls with every choice already made. Immutable.
class Module {
 public:
  virtual ~Module() = default;

  /// Bytes that an instance needs beyond the program's arena.
  virtual std::size_t workspace_bytes() const = 0;

  /// The module outlives its instances.
  virtual std::unique_ptr<Instance> instantiate() const = 0;

  /// For a backend that shares scratch: an instance whose arena is at the start of `scratch`, with
  /// its workspace straight after. Others may use the same bytes between runs.
  virtual std::unique_ptr<Instance> instantiate_in(Memory& /*scratch*/) const {
    return instantiate();
  }
};

/// One opened device. Thread-safe.
class Backend : public compile::Target {
 public:
  virtual const DeviceInfo& info() const = 0;

  /// All that its answers to the compiler depend on, besides its own code.
  virtual std::string fingerprint() const { return info().description; }

  /// Whether this is the CPU backend, which runs every step, in the host's own memory.
  virtual bool is_host() const { return false; }

  /// See Device::free_memory.
  virtual std::size_t free_bytes() const = 0;

  /// Filled with zeros.
  virtual std::shared_ptr<Memory> allocate(std::size_t bytes) = 0;

  /// Whether its modules have instantiate_in. It must then be able to borrow.
  virtual bool shares_scratch() const { return false; }
  /// For that, with any contents.
  virtual std::shared_ptr<Memory> allocate_scratch(std::size_t bytes) { return allocate(bytes); }

  /// Memory that stays the caller's; see Buffer::borrow. Null if the device has no such addresses.
  virtual std::shared_ptr<Memory> borrow(void* /*address*/, std::size_t /*bytes*/) {
    return nullptr;
  }

  /// Main memory that an instance copies from and to at the full speed of the bus, and without
  /// waiting. Null if there is no such kind, or no more of it.
  virtual std::shared_ptr<std::byte> allocate_pinned(std::size_t /*bytes*/) { return nullptr; }

  /// Puts a weight on the device, never to be written. A packed one is [batch, parts * n, k].
  virtual std::shared_ptr<Memory> load_weight(const Array& weight, compile::WeightForm form) = 0;

  /// If so, load_stacked takes the place of load_weight, and the host need not join the parts.
  virtual bool loads_in_parts() const { return false; }
  /// Loads the unpacked weight whose bytes are those of `parts` in turn.
  virtual std::shared_ptr<Memory> load_stacked(std::span<const Array> /*parts*/) { return nullptr; }

  /// The slow part of `load` that needs no weights. It is called while those are being loaded.
  virtual void compile_kernels(const compile::Program& /*program*/) {}

  /// `weights` is indexed by storage id, and null for other storages and for those on the host.
  /// Steps on the host get no thunk. The program, the weights and the backend outlive the module.
  virtual std::unique_ptr<Module> load(const compile::Program& program,
                                       std::span<Memory* const> weights) = 0;
};

/// The one backend that is built in. Its memory is host memory.
std::unique_ptr<Backend> open_cpu_backend(const DeviceOptions& options);
/// The same, to take turns with a GPU: its threads stay awake through the GPU's turns.
std::unique_ptr<Backend> open_cpu_beside_gpu(const DeviceOptions& options);

/// Changes whenever this header or those that it includes do.
constexpr int plugin_abi_version = 10;

struct Plugin {
  int abi_version = plugin_abi_version;
  std::vector<DeviceInfo> (*list_devices)() = nullptr;
  std::unique_ptr<Backend> (*open)(int index, const DeviceOptions& options) = nullptr;
};

using PluginEntry = const Plugin* (*)();

}  // namespace warploom::runtime
