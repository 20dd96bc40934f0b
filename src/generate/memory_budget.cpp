// How a DeviceRunner shares out the memory of a GPU that has too little.

#include <algorithm>

#include "generate/device_runner.h"
#include "ir/constant_facts.h"
#include "ir/polynomial.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "runtime/compiler.h"

namespace warploom::generate {
namespace {

constexpr std::int64_t least_cached_tokens = 4096;

// The logits of more rows would take the room of several layers.
constexpr int most_rows = 32;
constexpr int most_halvings = 4;

std::size_t array_bytes(const Graph& graph) {
  std::size_t bytes = 0;
  for (const Tensor& x : ir::topological_order(ir::roots_of(graph))) {
    if (ir::is_array(*x.node().op)) bytes += x.type().bytes();
  }
  return bytes;
}

std::size_t device_weight_bytes(const compile::Program& program) {
  std::size_t bytes = 0;
  for (const compile::Storage& storage : program.storages) {
    if (storage.kind == compile::StorageKind::weight && !storage.on_host)
      bytes += storage.type.bytes();
  }
  return bytes;
}

}  // namespace

int DeviceRunner::fit_to_device() {
  if (!sizes_.is_accelerated()) return limits().rows;
  runtime::DeviceState& device = device_.state();
  const Graph single = graph_of(Part::whole, 1, 1, StepKind::text);
  const Function function(single, device_, network_.options);
  const PoolMemory pools(device_, format_.layout, function.ports(), 0);
  functions_.emplace(Key{Part::whole, 1, 1, StepKind::text}, function);
  const std::size_t free = device_.free_memory();
  const std::size_t least_cache = std::min(pools.bytes_for(least_cached_tokens), free / 4);
  const auto hidden_bytes = [&] { return sizeof(float) * limits().tokens * network_.width; };

  // Most models fit so amply that nothing has to be compiled to show it.
  runtime::WeightSplits splits = runtime::splits_of(single, device);
  if (splits.empty() && 2 * array_bytes(single) + 256 * hidden_bytes() + least_cache <= free)
    return limits().rows;

  ir::SizeEvaluator sizes(pools.sizes());
  const auto program_of = [&](const Graph& graph) {
    return runtime::compile_for(graph, sizes, device, network_.options, splits).program;
  };
  const auto longest_arena = [&] {
    return program_of(graph_of(Part::body, limits().tokens, 1 + limits().rows, StepKind::text))
        .arena_bytes;
  };
  const compile::Program program = program_of(single);
  const std::size_t weights = runtime::missing_bytes(program, device);
  if (splits.empty() && weights == 0) return limits().rows;
  std::size_t arena = longest_arena();
  if (splits.empty() && weights + arena + hidden_bytes() + least_cache <= free)
    return limits().rows;

  // Another runner may have loaded the weights.
  const std::size_t all = free + device_weight_bytes(program) - weights;
  const int rows = std::min(limits().rows, most_rows);
  for (int halvings = 0; halvings <= most_halvings; ++halvings) {
    sizes_ = StepSizes(true, rows, halvings);
    format_.limits = sizes_.limits();
    if (halvings > 0) arena = longest_arena();
    if (arena <= all / 4) break;
  }
  functions_.clear();

  const std::size_t buffers = sizeof(float) * (4 * network_.vocabulary * limits().choices +
                                               2 * format_.most_tokens() * network_.insert_width);
  // The last term is for the driver, and for the workspace of kernels.
  const std::size_t work = arena + hidden_bytes() + buffers + all / 16;
  const std::size_t cache =
      cache_limit_ > 0
          ? std::min(cache_limit_, all / 2)
          : std::max(least_cache, std::min(pools.bytes_for(format_.layout.context), all / 8));
  {
    const ir::ExampleSizes examples(sizes, nullptr);
    const runtime::Room room{std::min(work + least_cache, free), work + cache};
    runtime::split_to_fit(single, program, device, network_.options, room, splits);
  }
  if (!splits.empty()) {
    sizes_.set_split();
    arena = longest_arena();
  }
  budget_ = Budget{std::move(splits), arena + all / 32, buffers + all / 32, cache,
                   device.memory.promise()};
  renew_promise();
  return limits().rows;
}

std::size_t DeviceRunner::scratch_in_use() const {
  std::size_t bytes = 0;
  for (const Key& key : contexts_.keys()) bytes += budget_->scratch_of.at(key);
  return bytes;
}

std::size_t DeviceRunner::bytes_to_keep_free() const {
  std::size_t logits = 0;
  for (const auto& [rows, buffer] : logits_) logits += buffer ? buffer.type().bytes() : 0;
  return budget_->scratch - std::min(budget_->scratch, scratch_in_use()) + budget_->buffers -
         std::min(budget_->buffers, logits);
}

// So that an image encoder, which is loaded later, does not take the room.
void DeviceRunner::renew_promise() {
  const std::size_t cached = memory().bytes();  // The first call loads the weights.
  *budget_->promise = bytes_to_keep_free() + budget_->cache - std::min(budget_->cache, cached);
}

void DeviceRunner::make_room_for(const Key& key, std::size_t scratch) {
  budget_->scratch_of[key] = scratch;
  while (!contexts_.keys().empty() && scratch_in_use() + scratch > budget_->scratch)
    contexts_.drop_oldest();
}

}  // namespace warploom::generate
