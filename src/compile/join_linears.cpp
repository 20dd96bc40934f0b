#include <algorithm>
#include <map>

#include "compile/passes.h"
#include "compile/precision.h"
#include "compile/weight_analysis.h"
#include "ir/composites.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"

namespace warploom::compile {
namespace {

// Queries, keys, values and one more. A larger group, such as the cross-attention projections of
// every layer, would keep all its results alive at once. The limit ignores the number of rows, so
// that graphs over the same weights join alike and share one joined copy.
constexpr std::size_t max_group = 4;

struct Group {
  std::vector<Tensor> members;
  Tensor joined;
};

Tensor join(const std::vector<Tensor>& members, const Tensor& x, DType operand_type) {
  const bool biased = std::ranges::any_of(
      members, [](const Tensor& member) { return static_cast<bool>(ir::input_of(member, 2)); });
  std::vector<Tensor> weights, biases;
  for (const Tensor& member : members) {
    const Tensor& bias = ir::input_of(member, 2);
    weights.push_back(ir::input_of(member, 1));
    biases.push_back(bias ? bias : full({member.size(-1)}, 0, member.dtype()));
  }
  const Tensor stacked = ir::stack_weights(weights, {-1});
  return through_memory(linear(x, stacked, biased ? concat(biases, 0) : Tensor()), operand_type);
}

}  // namespace

Graph join_linears(const Graph& graph, DType operand_type) {
  const WeightAnalysis analysis(graph);
  const auto joinable = [&](const Tensor& x) {
    if (ir::op_of<ir::Linear>(x) == nullptr) return false;
    const Tensor& bias = ir::input_of(x, 2);
    const ir::FactoredWeight weight = ir::factor_weight(ir::input_of(x, 1));
    if (is_quantised(weight.packed_as) && !ir::is_whole_blocks(ir::input_of(weight.values)))
      return false;
    return analysis.is_weight(ir::input_of(x, 1)) && (!bias || analysis.is_fixed(bias));
  };
  const auto group_key = [](const Tensor& x) {
    return std::tuple(&ir::input_of(x).node(), ir::input_of(x).result(), x.dtype(),
                      ir::factor_weight(ir::input_of(x, 1)).packed_as);
  };

  std::map<std::tuple<const ir::Node*, int, DType, DType>, Group> groups;
  for (const Tensor& value : ir::topological_order(ir::roots_of(graph))) {
    if (joinable(value)) groups[group_key(value)].members.push_back(value);
  }
  // Graphs over the same weights may reach them in other orders, and must still stack them alike.
  const auto age = [](const Tensor& member) {
    return ir::topological_order({ir::input_of(member, 1)}).front().node().serial;
  };
  for (auto& [key, group] : groups) std::ranges::stable_sort(group.members, {}, age);
  return ir::rewrite(graph, [&](const Tensor& original, const Tensor& rebuilt) {
    if (!joinable(original)) return rebuilt;
    Group& group = groups.at(group_key(original));
    if (group.members.size() < 2 || group.members.size() > max_group) return rebuilt;
    if (!group.joined) group.joined = join(group.members, ir::input_of(rebuilt), operand_type);
    std::int64_t begin = 0;
    for (auto member = group.members.begin(); !ir::same(*member, original); ++member) {
      begin += member->size(-1);
    }
    return slice(group.joined, -1, begin, begin + original.size(-1));
  });
}

}  // namespace warploom::compile
