#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "warploom/executable.h"

namespace warploom {

namespace runtime {
class StagedGraph;
}

struct FunctionPort {
  std::string name;
  PortKind kind = PortKind::input;
  TensorSpec spec;
};

/// What a Function has done so far.
struct FunctionCounts {
  int compilations = 0;  ///< Made by the compiler's passes, or read from the cache.
  int memory_plans = 0;  ///< Sizes that it had not seen, or no longer remembered.

  FunctionCounts& operator+=(const FunctionCounts& more) {
    compilations += more.compilations;
    memory_plans += more.memory_plans;
    return *this;
  }
};

/// A graph that is optimised once and called at any sizes. A new size costs a memory plan. Its
/// memory is that of its largest call, for each thread that calls at once. Copies are cheap, and
/// may be used from several threads.
class Function {
 public:
  explicit Function(const Graph& graph, const Device& device = Device(),
                    const CompileOptions& options = {});

  const Device& device() const;
  const std::vector<FunctionPort>& ports() const;

  /// Returns outputs and states. States not given start as zeros. Named sizes are read from the
  /// inputs' shapes; `sizes` is for any that no input has as a whole axis.
  NamedArrays operator()(const NamedArrays& inputs, const NamedSizes& sizes = {}) const;

  /// Whether a size, branch or loop depends on data. If so, the next four throw.
  bool depends_on_data() const;

  /// A program that is compiled for these sizes alone, to run in a Context with buffers of your
  /// own. The latest 16 are remembered.
  Executable at(const NamedSizes& sizes) const;

  /// Like `at`, but it is the program that a call would run, and so costs only a memory plan.
  Executable plan(const NamedSizes& sizes) const;

  /// `ports()`, with numbers for the names of their sizes.
  std::vector<Port> ports_at(const NamedSizes& sizes) const;

  /// Queues a call on memory of the caller's, as Context::submit does on a CUDA `stream`. There is
  /// an address for each of `ports()`, which Buffer::borrow must accept. If nobody waits for the
  /// event, a later call throws what it would have.
  Event submit(std::span<void* const> addresses, const NamedSizes& sizes,
               void* stream = nullptr) const;

  /// Times each kernel of a call, as Context::profile does.
  std::vector<KernelProfile> profile(const NamedArrays& inputs, const NamedSizes& sizes = {},
                                     int runs = 5) const;

  FunctionCounts counts() const;

 private:
  std::shared_ptr<runtime::StagedGraph> graph_;
};

}  // namespace warploom
