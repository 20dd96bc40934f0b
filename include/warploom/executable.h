#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/device.h"
#include "warploom/graph.h"
#include "warploom/options.h"

namespace warploom {

namespace runtime {
struct ExecutableState;
struct ContextState;
class ContextPool;
class Fence;
}  // namespace runtime

/// The type that `options.precision` stands for on `device`; the right type for a KV cache.
DType operand_type(const Device& device, const CompileOptions& options);

enum class PortKind { input, state, output };

struct Port {
  std::string name;
  PortKind kind = PortKind::input;
  TensorType type;
};

/// The inputs, states and outputs of a graph. Their names are distinct, except that an output may
/// have an input's: a Context's `set` and `bind` then mean the input, `read` and `buffer` the
/// output.
std::vector<Port> ports_of(const Graph& graph);

struct MemoryUse {
  std::size_t weights = 0;  ///< Shared with every other executable that uses them.
  std::size_t scratch = 0;  ///< For each context.
  std::size_t ports = 0;    ///< Inputs, states and outputs.
  std::size_t host = 0;     ///< Main memory, for the weights and operands of steps that fell back.
};

using NamedArrays = std::map<std::string, Array, std::less<>>;

/// A graph compiled for one device and one set of sizes. Immutable and thread-safe; copies are
/// cheap.
class Executable {
 public:
  Executable(const Graph& graph, const Device& device, const CompileOptions& options = {});

  const Device& device() const;
  const std::vector<Port>& ports() const;
  MemoryUse memory() const;

  /// Describes each step that runs on the CPU in place of the device, in order.
  std::vector<std::string> host_steps() const;

  /// Runs once in a new context. States not given start as zeros. Returns outputs and states.
  NamedArrays operator()(const NamedArrays& inputs) const;

 private:
  friend class Context;
  friend class Function;

  explicit Executable(std::shared_ptr<const runtime::ExecutableState> state)
      : state_(std::move(state)) {}

  std::shared_ptr<const runtime::ExecutableState> state_;
};

struct KernelProfile {
  std::string description;     ///< The work, such as "matmul 1500x512x512 + add, gelu".
  std::string implementation;  ///< The backend's kernel.
  double milliseconds = 0;
  double flops = 0;
  double bytes = 0;
  bool on_host = false;  ///< It fell back to the CPU. The time includes a share of the copies.
  std::string name;      ///< Of what it writes: a port, or the source's node; see NameScope.
};

/// The end of a run that has been queued. Copies are cheap.
class Event {
 public:
  /// One that has passed.
  Event() = default;

  bool is_done() const;
  /// Throws if the run, or one queued before it in its context, met an index out of range.
  void wait() const;

 private:
  friend class Context;
  friend struct runtime::ContextState;

  std::shared_ptr<const runtime::ExecutableState> executable_;
  std::shared_ptr<runtime::Fence> fence_;
};

/// The memory for running an executable, for one thread at a time. After the first run with a given
/// set of buffers, set, run and read allocate nothing.
class Context {
 public:
  explicit Context(const Executable& executable);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Makes a port use the caller's buffer, which must have its type. This is how executables share
  /// a state, and how one's output becomes another's input without a copy.
  void bind(std::string_view name, Buffer buffer);

  /// A port's buffer. One that was never bound is allocated, as zeros, on first use.
  const Buffer& buffer(std::string_view name);

  /// Copies values into an input or state. They stay until replaced.
  void set(std::string_view name, const Array& values);
  template <typename T>
  void set(std::string_view name, std::span<const T> values) {
    set_bytes(name, dtype_of<T>(), std::as_bytes(values));
  }

  /// Returns when the results are ready. Throws if an input was neither set nor bound.
  void run();

  /// Queues a run. `set`, `read` and further runs are ordered after it. On CUDA it returns at once,
  /// unless steps fell back to the CPU or the run may have to be repeated in f32.
  Event submit();
  /// The same on a CUDA stream of the caller's, in order with the other work there.
  Event submit(void* stream);
  /// The same, once a run of another context on this device has ended. It may use that one's
  /// results.
  Event submit(const Event& after);

  Array read(std::string_view name);
  template <typename T>
  void read(std::string_view name, std::span<T> values) {
    read_bytes(name, dtype_of<T>(), std::as_writable_bytes(values));
  }

  /// Runs `runs` times, timing each kernel alone; gives the medians in the order of execution.
  std::vector<KernelProfile> profile(int runs = 5);

 private:
  friend class runtime::ContextPool;

  explicit Context(std::unique_ptr<runtime::ContextState> state);
  void set_bytes(std::string_view name, DType dtype, std::span<const std::byte> bytes);
  void read_bytes(std::string_view name, DType dtype, std::span<std::byte> bytes);

  std::unique_ptr<runtime::ContextState> state_;
};

enum class CompileStage {
  hir,    ///< The graph as written.
  mir,    ///< Primitives, after simplification.
  fused,  ///< Kernels, with the implementation that the device will use for each.
  plan,   ///< Where every value lives.
};

enum class DescriptionFormat { text, svg };

/// Shows what the compiler makes of a graph, without loading its weights.
std::string describe(const Graph& graph, const Device& device, const CompileOptions& options,
                     CompileStage stage, DescriptionFormat format = DescriptionFormat::text);

}  // namespace warploom
