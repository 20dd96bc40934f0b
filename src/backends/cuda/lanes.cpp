#include "backends/cuda/lanes.h"

namespace warploom::cuda {

Lane::Lane(const std::shared_ptr<const Gpu>& gpu)
    : counters(gpu, counter_count * sizeof(std::int32_t)) {
  void* block = nullptr;
  check(cuMemHostAlloc(&block, sizeof(Faults), CU_MEMHOSTALLOC_DEVICEMAP), "allocating");
  faults.reset(new (block) Faults());
}

Lanes::~Lanes() {
  const Gpu::Scope scope(*gpu_);
  idle_.clear();
}

std::shared_ptr<Lane> Lanes::take() {
  const Gpu::Scope scope(*gpu_);
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) idle_.push_back(std::make_unique<Lane>(gpu_));
  Lane& lane = *idle_.back();
  *lane.faults = {};
  check(cuMemsetD8Async(lane.counters.address(), 0, lane.counters.size(), lane.stream.get()),
        "clearing");
  const auto give_back = [self = shared_from_this()](Lane* used) {
    const std::scoped_lock later(self->mutex_);
    self->idle_.emplace_back(used);
  };
  Lane* const taken = idle_.back().release();
  idle_.pop_back();
  return {taken, give_back};
}

}  // namespace warploom::cuda
