#include "compile/size_work.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "compile/weight_analysis.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/verifier.h"
#include "transforms/patterns.h"

namespace warploom::compile {
namespace {

using namespace ir;

/// What a value follows from.
struct Ancestry {
  bool inputs = false;
  bool sizes = false;
  bool costly_work = false;  ///< On sizes; that on weights alone is hoisted in any case.

  bool is_worth_keeping() const { return costly_work && !inputs; }
};

using Ancestries = std::unordered_map<const Node*, Ancestry>;

Ancestries ancestries_of(const Graph& graph) {
  Ancestries all;
  for (const Tensor& x : topological_order(roots_of(graph))) {
    Ancestry own{.inputs = op_of<Input>(x) != nullptr, .sizes = !x.node().has_fixed_sizes()};
    for (const Tensor& input : x.node().inputs) {
      if (!input) continue;
      const Ancestry& before = all.at(&input.node());
      own = {own.inputs || before.inputs, own.sizes || before.sizes,
             own.costly_work || before.costly_work};
    }
    own.costly_work = own.costly_work || (own.sizes && is_costly(x.node()));
    all.emplace(&x.node(), own);
  }
  return all;
}

bool has_size_work(const Ancestries& all) {
  return std::ranges::any_of(all, [](const auto& each) { return each.second.is_worth_keeping(); });
}

Dim cost_of(const Graph& once, const Ancestries& all) {
  Dim cost = 0;
  for (const Tensor& x : topological_order(roots_of(once))) {
    if (!all.at(&x.node()).sizes || op_of<ViewOp>(x) != nullptr) continue;
    cost += element_count(x.dims());
    if (!is_costly(x.node())) continue;
    for (const Tensor& input : x.node().inputs) {
      if (input) cost += element_count(input.dims());
    }
  }
  return cost;
}

}  // namespace

std::optional<SizeWork> split_size_work(const Graph& graph) {
  if (!has_size_work(ancestries_of(graph))) return std::nullopt;
  // A pattern may look into a table, and cannot once that is an input.
  Graph whole = graph;
  for (const Tensor& port : inputs_of(graph)) whole.declare(port);
  whole = transforms::recover_patterns(whole);
  const Ancestries all = ancestries_of(whole);

  // Every such value becomes an input. Those that only others of them read are then gone.
  std::map<std::string, Tensor> replaced;
  SizeWork work;
  work.rest = rewrite(whole, [&](const Tensor& original, const Tensor& x) {
    if (!all.at(&original.node()).is_worth_keeping() || op_of<ViewOp>(x) != nullptr) return x;
    const std::string name = fmt::format("%once.{}", replaced.size());
    replaced.emplace(name, original);
    return input(name, x.dtype(), x.dims());
  });
  for (const Tensor& port : inputs_of(work.rest)) {
    const auto found = replaced.find(op_of<Input>(port)->label);
    if (found != replaced.end()) work.once.output(found->first, found->second);
  }
  if (work.once.outputs().empty()) return std::nullopt;
  work.cost = cost_of(work.once, all);
  return work;
}

}  // namespace warploom::compile
