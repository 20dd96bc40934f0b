#include "compile/residence.h"

#include <algorithm>

#include "compile/weight_analysis.h"
#include "ir/composites.h"
#include "ir/constant_facts.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"

namespace warploom::compile {
namespace {

using namespace ir;

// For each matrix. A bus brings a weight in about the time that a CPU multiplies it by so many.
constexpr std::int64_t least_streamed_rows = 16;

/// Without its scales and the like, which other weights may share.
std::vector<Tensor> main_arrays_of(const Tensor& weight) {
  std::vector<Tensor> arrays = topological_order({weight});
  std::erase_if(arrays, [](const Tensor& x) { return !is_array(*x.node().op); });
  std::size_t largest = 0;
  for (const Tensor& x : arrays) largest = std::max(largest, x.type().bytes());
  std::erase_if(arrays, [&](const Tensor& x) { return 2 * x.type().bytes() < largest; });
  return arrays;
}

}  // namespace

WeightUses weight_uses(const Graph& graph) {
  const Graph lowered =
      lower(graph, [](const Tensor& x) { return op_of<Attention>(x) != nullptr; });
  const WeightAnalysis analysis(lowered);
  WeightUses uses;
  int group = 0;
  WeightRole latest = WeightRole::matrix;
  for (const Tensor& x : topological_order(roots_of(lowered))) {
    const bool multiplies = op_of<Dot>(x) != nullptr;
    if ((!multiplies && op_of<Take>(x) == nullptr) || analysis.is_fixed(x)) continue;
    const Tensor& weight = input_of(x, multiplies ? 1 : 0);
    if (!analysis.is_weight(weight)) continue;
    const WeightRole role = !multiplies                   ? WeightRole::table
                            : x.node().inputs.size() == 3 ? WeightRole::experts
                                                          : WeightRole::matrix;
    if (multiplies && (role == WeightRole::matrix || role != latest)) ++group;
    if (multiplies) latest = role;
    const bool has_many_rows =
        multiplies && x.dim(0) * x.dim(1) >= weight.dim(0) * least_streamed_rows;
    for (const Tensor& array : main_arrays_of(weight)) {
      WeightUse& use = uses[array.node().op->identity()];
      use = {array, std::max(use.role, role), group, use.is_looked_up || !multiplies,
             use.has_many_rows || has_many_rows};
    }
  }
  return uses;
}

Residences residences_in(const Graph& graph, Residences most) {
  if (most.empty()) return most;
  const WeightUses uses = weight_uses(graph);
  for (auto& [array, residence] : most) {
    const auto use = uses.find(array);
    if (use == uses.end() || use->second.is_looked_up || !use->second.has_many_rows)
      residence = Residence::host;
  }
  return most;
}

Residence residence_among(const Residences& arrays, const Tensor& weight) {
  Residence farthest = Residence::device;
  if (arrays.empty()) return farthest;
  for (const Tensor& x : topological_order({weight})) {
    if (op_of<Input>(x) != nullptr || !x.node().has_fixed_sizes()) return Residence::device;
    if (!is_array(*x.node().op)) continue;
    const auto found = arrays.find(x.node().op->identity());
    if (found != arrays.end()) farthest = std::max(farthest, found->second);
  }
  return farthest;
}

Residence residence_of_view(const View& view, const Program& program, const Target& target) {
  const Storage& storage = program.storages[view.storage];
  return storage.kind == StorageKind::weight ? target.residence_of(storage.source)
                                             : Residence::device;
}

bool reads_host_weight(const Kernel& step, const Program& program, const Target& target) {
  bool found = false;
  for_each_read(step, [&](const View& view) {
    found = found || residence_of_view(view, program, target) == Residence::host;
  });
  return found;
}

bool touches_state(const Kernel& step, const Program& program) {
  bool found = false;
  const auto test = [&](const View& view) {
    found = found || program.storages[view.storage].kind == StorageKind::state;
  };
  for_each_read(step, test);
  for_each_write(step, test);
  return found;
}

const RoutineKernel* as_upload(const Kernel& step) {
  const auto* routine = std::get_if<RoutineKernel>(&step);
  const bool uploads =
      routine != nullptr && dynamic_cast<const Upload*>(routine->op.get()) != nullptr;
  return uploads ? routine : nullptr;
}

}  // namespace warploom::compile
