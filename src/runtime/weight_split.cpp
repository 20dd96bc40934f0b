#include "runtime/weight_split.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/byte_text.h"
#include "base/fail.h"
#include "ir/constant_facts.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "runtime/device_state.h"

namespace warploom::runtime {
namespace {

using namespace compile;
using Weights = std::vector<const Storage*>;

/// A prepared weight that could stay off the device.
struct Candidate {
  WeightRole role = WeightRole::table;
  int group = 0;
  std::size_t bytes = 0;
  std::vector<Tensor> arrays;

  auto rank() const { return std::pair(role, group); }
};

std::size_t bytes_of(const Weights& weights) {
  std::size_t bytes = 0;
  for (const Storage* weight : weights) bytes += weight->type.bytes();
  return bytes;
}

/// In the order in which they go.
std::vector<Candidate> candidates_among(const Weights& weights, const WeightUses& uses) {
  // A small table, such as of biases, frees too little to be worth a visit to the host.
  const std::size_t least_table_bytes = bytes_of(weights) / 256;
  std::vector<Candidate> candidates;
  for (const Storage* weight : weights) {
    Candidate candidate{.bytes = weight->type.bytes()};
    for (const Tensor& x : ir::topological_order({weight->source})) {
      if (!ir::is_array(*x.node().op)) continue;
      const auto use = uses.find(x.node().op->identity());
      if (use == uses.end()) continue;
      candidate.role = std::max(candidate.role, use->second.role);
      candidate.group = std::max(candidate.group, use->second.group);
      candidate.arrays.push_back(x);
    }
    const bool is_small =
        candidate.role == WeightRole::table && candidate.bytes < least_table_bytes;
    if (!candidate.arrays.empty() && !is_small) candidates.push_back(std::move(candidate));
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::rank);
  return candidates;
}

/// Such as "the embeddings and the experts of 30 of 48 layers".
std::string describe_moved(std::span<const Candidate> all, std::size_t moved) {
  const auto groups = [](std::span<const Candidate> candidates, WeightRole role) {
    std::set<int> found;
    for (const Candidate& candidate : candidates) {
      if (candidate.role == role) found.insert(candidate.group);
    }
    return found.size();
  };
  std::vector<std::string> parts;
  if (groups(all.first(moved), WeightRole::table) > 0) parts.emplace_back("the embeddings");
  if (const std::size_t count = groups(all.first(moved), WeightRole::experts)) {
    parts.push_back(
        fmt::format("the experts of {} of {} layers", count, groups(all, WeightRole::experts)));
  }
  if (const std::size_t count = groups(all.first(moved), WeightRole::matrix)) {
    parts.push_back(fmt::format("the first {} of {} {}matrices", count,
                                groups(all, WeightRole::matrix),
                                groups(all, WeightRole::experts) > 0 ? "other " : ""));
  }
  return fmt::format("{}", fmt::join(parts, " and "));
}

/// The caller holds the device's `splits_mutex`.
WeightSplits find_splits(const Graph& graph, DeviceState& device) {
  std::erase_if(device.splits, [](const auto& split) { return split.expired(); });
  WeightSplits splits;
  if (device.splits.empty()) return splits;
  std::vector<std::string> arrays;
  for (const Tensor& x : ir::topological_order(ir::roots_of(graph))) {
    if (ir::is_array(*x.node().op)) arrays.push_back(x.node().op->identity());
  }
  for (const auto& known : device.splits) {
    const std::shared_ptr<const WeightSplit> split = known.lock();
    const auto is_in_split = [&](const auto& array) { return split->residences.contains(array); };
    if (split && std::ranges::any_of(arrays, is_in_split)) splits.push_back(split);
  }
  return splits;
}

}  // namespace

WeightSplits splits_of(const Graph& graph, DeviceState& device) {
  const std::scoped_lock lock(device.splits_mutex);
  return find_splits(graph, device);
}

Residences residences_of(const WeightSplits& splits) {
  Residences all;
  for (const auto& split : splits) all.insert(split->residences.begin(), split->residences.end());
  return all;
}

std::size_t missing_bytes(const Program& program, DeviceState& device) {
  return bytes_of(device.weights.missing(program));
}

Room room_for(const Program& program, const DeviceState& device) {
  // Inputs and states are often in buffers that are there already.
  std::size_t outputs = 0, ports = 0;
  for (const Storage& storage : program.storages) {
    if (storage.kind == StorageKind::output) outputs += storage.type.bytes();
    if (storage.is_port()) ports += storage.type.bytes();
  }
  const std::size_t spare = device.memory.free_bytes() / 8;
  return {program.arena_bytes + outputs, program.arena_bytes + ports + spare};
}

bool split_to_fit(const Graph& graph, const Program& program, DeviceState& device,
                  const CompileOptions& options, const Room& room, WeightSplits& splits) {
  if (device.backend->is_host()) return false;
  const std::size_t unused = device.memory.free_bytes();
  const std::size_t free = unused - std::min(unused, device.memory.promised_bytes());
  std::size_t all = 0;
  for (const Storage& storage : program.storages) {
    if (storage.kind == StorageKind::weight) all += storage.type.bytes();
  }
  // In the second case no split would help.
  if (all + room.least <= free || room.least > unused) return false;
  const Weights weights = device.weights.missing(program);
  const std::size_t total = bytes_of(weights);
  // Another size of a model that is loaded may add a little, such as the biases of experts that it
  // streams. That comes out of the room that was left for it.
  if (total <= all / 16 || total + room.least <= free) return false;

  const std::scoped_lock lock(device.splits_mutex);
  if (WeightSplits latest = find_splits(graph, device); latest != splits) {
    splits = std::move(latest);  // Another thread has just decided.
    return true;
  }
  const std::vector<Candidate> candidates = candidates_among(weights, weight_uses(graph));
  const auto split = std::make_shared<WeightSplit>();
  std::size_t count = 0, moved = 0, largest_streamed = 0;
  for (const Candidate& next : candidates) {
    const bool ends_group = count == 0 || candidates[count - 1].rank() != next.rank();
    if (ends_group && total - moved + largest_streamed + room.wanted <= free) break;
    const bool streams = next.role != WeightRole::table && next.bytes <= unused / 4;
    if (streams) largest_streamed = std::max(largest_streamed, next.bytes);
    for (const Tensor& array : next.arrays) {
      split->residences[array.node().op->identity()] =
          streams ? Residence::streamed : Residence::host;
      split->arrays.push_back(array);
    }
    moved += next.bytes;
    ++count;
  }
  if (count == 0) return false;

  const std::string cause =
      fmt::format("{} of weights do not fit beside their work in the {} free on {}",
                  byte_text(total), byte_text(free), device.info.name);
  const std::string what =
      fmt::format("{} ({})", describe_moved(candidates, count), byte_text(moved));
  if (options.strict || device.options.strict)
    fail(ErrorKind::out_of_memory, "{}, and strict placement forbids keeping {} on the CPU", cause,
         what);
  device.options.reporter.warn(fmt::format("{}; {} stay on the CPU", cause, what));
  device.splits.push_back(split);
  splits.push_back(split);
  return true;
}

}  // namespace warploom::runtime
