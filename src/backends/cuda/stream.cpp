#include "backends/cuda/stream.h"

namespace warploom::cuda {

StreamEvent record_event(CUstream stream) {
  CUevent event = nullptr;
  check(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "creating an event");
  StreamEvent owner(event);
  check(cuEventRecord(event, stream), "recording an event");
  return owner;
}

void put_after(CUstream later, CUevent earlier) {
  check(cuStreamWaitEvent(later, earlier, 0), "ordering streams");
}

Stream::Stream() {
  CUstream stream = nullptr;
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  handle_.reset(stream);
}

GraphExec Stream::capture(const std::function<void()>& launch) const {
  // Relaxed, because the libraries may load their kernels at the first launch.
  check(cuStreamBeginCapture(get(), CU_STREAM_CAPTURE_MODE_RELAXED), "capturing a graph");
  CUgraph graph = nullptr;
  try {
    launch();
  } catch (...) {
    if (cuStreamEndCapture(get(), &graph) == CUDA_SUCCESS) cuGraphDestroy(graph);
    throw;
  }
  check(cuStreamEndCapture(get(), &graph), "capturing a graph");
  const Owned<CUgraph, cuGraphDestroy> owner(graph);
  CUgraphExec executable = nullptr;
  check(cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiating a graph");
  return GraphExec(executable);
}

void Stream::replay(const GraphExec& graph) const {
  check(cuGraphLaunch(graph.get(), get()), "launching a graph");
  wait();
}

void Stream::wait() const { check(cuStreamSynchronize(get()), "running"); }

}  // namespace warploom::cuda
