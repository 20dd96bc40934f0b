#pragma once

#include <functional>

#include "backends/cuda/driver.h"

namespace warploom::cuda {

using GraphExec = Owned<CUgraphExec, cuGraphExecDestroy>;

using StreamEvent = Owned<CUevent, cuEventDestroy>;

/// Marks the work that is on `stream` so far.
StreamEvent record_event(CUstream stream);
/// Further work on `later` waits for `earlier`.
void put_after(CUstream later, CUevent earlier);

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
