#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "runtime/executable_state.h"

namespace warploom::runtime {

/// The kernels of the programs that a call runs, in order; see Context::profile.
struct Profile {
  int runs = 1;
  std::vector<KernelProfile> kernels;
};

/// Runs programs on arrays. The runs of one thread share one block of scratch memory, so that many
/// sizes take no more of it than the largest. Thread-safe.
class ContextPool {
 public:
  /// Takes the inputs and states that the program has from `values`; gives its outputs and states.
  NamedArrays run(const std::shared_ptr<const ExecutableState>& program, const NamedArrays& values,
                  Profile* profile);

 private:
  struct Worker {
    Context& context_for(const std::shared_ptr<const ExecutableState>& program);

    std::shared_ptr<Memory> scratch;
    std::list<std::pair<const ExecutableState*, Context>> contexts;  ///< The latest used first.
  };

  std::mutex mutex_;
  std::list<Worker> idle_;
};

}  // namespace warploom::runtime
