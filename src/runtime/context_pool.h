#pragma once

#include <deque>
#include <list>
#include <memory>
#include <mutex>

#include "runtime/executable_state.h"
#include "warploom/function.h"

namespace warploom::runtime {

/// The kernels of the programs that a call runs, in order; see Context::profile.
struct Profile {
  int runs = 1;
  std::vector<KernelProfile> kernels;
};

struct Work {
  std::shared_ptr<const ExecutableState> program;
  /// If present, its outputs are further inputs of `program`, which stay on the device.
  ExecutableState::Maker once;
};

/// Runs programs on arrays or addresses. The runs of one thread share one block of scratch memory,
/// so that many sizes take no more of it than the largest. Thread-safe.
class ContextPool {
 public:
  /// Takes the inputs and states that the program has from `values`; gives its outputs and states.
  NamedArrays run(const Work& work, const NamedArrays& values, Profile* profile);

  /// See Function::submit. `ports` are the same in every call.
  Event submit(const Work& work, std::span<const FunctionPort> ports,
               std::span<void* const> addresses, void* stream);

 private:
  struct Entry {
    Context context;
    bool borrows = false;             ///< Its ports are the caller's memory.
    std::vector<std::size_t> places;  ///< If so, of each port's address.
    std::size_t kept_bytes = 0;       ///< Of the outputs of Work::once.
  };

  struct Worker {
    Entry& entry_for(const Work& work, bool borrows);
    std::unique_ptr<ContextState> new_context(const std::shared_ptr<const ExecutableState>& program,
                                              bool borrows);
    void keep_outputs(const std::shared_ptr<const ExecutableState>& once, Entry& entry);
    /// Throws the faults of queued runs that have ended.
    void retire(bool waits);

    std::shared_ptr<Memory> scratch;
    std::list<Entry> entries;  ///< The latest used first.
    std::deque<Event> queued;  ///< All are on `stream`.
    void* stream = nullptr;
  };

  /// A list of one. If its run throws, it is not given back.
  std::list<Worker> take_worker();
  void give_back(std::list<Worker>& taken);

  std::mutex mutex_;
  std::list<Worker> idle_;
};

}  // namespace warploom::runtime
