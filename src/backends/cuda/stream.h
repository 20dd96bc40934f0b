#pragma once

#include <functional>

#include "backends/cuda/driver.h"

namespace warploom::cuda {

using GraphExec = Owned<CUgraphExec, cuGraphExecDestroy>;

/// A queue of work on the GPU whose context is current.
class Stream {
 public:
  Stream();

  CUstream get() const { return handle_.get(); }

  /// What `launch` puts on the stream, as a graph. Nothing runs.
  GraphExec capture(const std::function<void()>& launch) const;

  /// Runs a graph, and waits.
  void replay(const GraphExec& graph) const;
  void wait() const;

 private:
  Owned<CUstream, cuStreamDestroy> handle_;
};

}  // namespace warploom::cuda
