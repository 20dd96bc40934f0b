#include "backends/cuda/lanes.h"

namespace warploom::cuda {

Lane::Lane(std::shared_ptr<const Gpu> owner)
    : gpu(std::move(owner)), counters(gpu, counter_count * sizeof(std::int32_t)) {
  const Gpu::Scope scope(*gpu);
  stream.emplace();
  void* block = nullptr;
  check(cuMemHostAlloc(&block, sizeof(Faults), CU_MEMHOSTALLOC_DEVICEMAP), "allocating");
  faults.reset(new (block) Faults());
}

Lane::~Lane() {
  const Gpu::Scope scope(*gpu);
  stream.reset();
  faults.reset();
}

void Lane::reset() {
  const Gpu::Scope scope(*gpu);
  *faults = {};
  check(cuMemsetD8Async(counters.address(), 0, counters.size(), stream->get()), "clearing");
}

}  // namespace warploom::cuda
