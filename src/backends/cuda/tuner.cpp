#include "backends/cuda/tuner.h"

#include <algorithm>
#include <chrono>
#include <list>

#include "backends/cuda/stream.h"
#include "base/fail.h"

namespace warploom::cuda {
namespace {

constexpr int launches_per_round = 8;
constexpr int rounds = 4;

// Between close times, noise would decide. The earlier candidate then stays.
constexpr double margin = 0.98;

}  // namespace

std::string Tuner::key_of(const std::string& problem) const {
  return fmt::format("the fastest on {} for {}", gpu_->info().description, problem);
}

std::optional<int> Tuner::winner(const std::string& problem) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = winners_.find(problem); known != winners_.end()) return known->second;
  const std::optional<Array> stored = cache_.find(runtime::CacheKind::kernels, key_of(problem));
  if (!stored || stored->size() != 1) return std::nullopt;
  return winners_[problem] = stored->values<std::uint8_t>()[0];
}

int Tuner::race(const std::string& problem, std::span<const std::unique_ptr<Thunk>> candidates,
                const compile::Kernel& step, const compile::Program& program) {
  const std::scoped_lock lock(mutex_);
  std::list<DeviceMemory> memories;
  const auto zeros = [&](std::size_t bytes) {
    memories.emplace_back(gpu_, bytes).clear();
    return memories.back().address();
  };
  std::vector<CUdeviceptr> storages(program.storages.size());
  const auto stand_in = [&](const compile::View& view) {
    CUdeviceptr& address = storages[view.storage];
    if (address == 0) address = zeros(program.storages[view.storage].type.bytes());
  };
  for_each_read(step, stand_in);
  for_each_write(step, stand_in);

  const Stream stream;
  std::vector<GraphExec> graphs;
  for (const std::unique_ptr<Thunk>& thunk : candidates) {
    Frame frame{.stream = stream.get(),
                .storages = storages,
                .workspace = zeros(thunk->workspace_bytes()),
                .faults = zeros(sizeof(Faults))};
    graphs.push_back(stream.capture([&] {
      for (int i = 0; i < launches_per_round; ++i, frame.overlaps = true) thunk->launch(frame);
    }));
  }
  using Clock = std::chrono::steady_clock;
  std::vector<Clock::duration> times(graphs.size(), Clock::duration::max());
  for (std::size_t trial = 0; trial < rounds * graphs.size(); ++trial) {
    const Clock::time_point start = Clock::now();
    stream.replay(graphs[trial % graphs.size()]);
    Clock::duration& time = times[trial % graphs.size()];
    time = std::min(time, Clock::now() - start);
  }
  std::uint8_t best = 0;
  for (std::size_t i = 1; i < times.size(); ++i) {
    if (times[i] < margin * times[best]) best = static_cast<std::uint8_t>(i);
  }
  cache_.store(runtime::CacheKind::kernels, key_of(problem), std::as_bytes(std::span(&best, 1)));
  return winners_[problem] = best;
}

}  // namespace warploom::cuda
