#include <algorithm>

#include "compile/expr.h"
#include "compile/passes.h"

namespace warploom::compile {
namespace {

constexpr std::size_t max_stores = 4;

const Store* store_to(const Expr& expr, StorageId storage) {
  const auto store =
      std::ranges::find(expr.stores, storage, [](const Store& s) { return s.access.view.storage; });
  return store == expr.stores.end() ? nullptr : &*store;
}

/// Both expressions as one, if `second` loads what `first` stores only where it has just computed
/// it.
std::optional<Expr> merge_over_one_domain(const Expr& first, Expr second) {
  const auto is_overwritten = [&](const Instr& instr) {
    return store_to(second, instr.access.view.storage) != nullptr;
  };
  if (std::ranges::any_of(first.instrs, is_overwritten)) return std::nullopt;
  Expr merged = first;
  const auto shift = [&](int& index) { index += static_cast<int>(first.instrs.size()); };
  for (Instr& instr : second.instrs) {
    for_each_operand(instr, shift);
    if (const Store* store = store_to(first, instr.access.view.storage)) {
      if (instr.access != store->access || !instr.access.subscripts.empty()) return std::nullopt;
      instr = {.kind = InstrKind::apply, .dtype = instr.dtype, .args = {store->value}};
    }
    merged.instrs.push_back(std::move(instr));
  }
  for (Store& store : second.stores) {
    if (store_to(first, store.access.view.storage) != nullptr) return std::nullopt;
    shift(store.value);
    for (Subscript& subscript : store.access.subscripts) shift(subscript.value);
    merged.stores.push_back(std::move(store));
  }
  return tidy(std::move(merged));
}

std::optional<Expr> merge(const Expr& first, const Expr& second) {
  if (first.stores.size() + second.stores.size() > max_stores) return std::nullopt;
  // Reductions fix a domain; failing those, the one with more rows has the simpler columns.
  const bool follow_first =
      first.has_reductions() || (!second.has_reductions() && first.rows > second.rows);
  const Expr& domain = follow_first ? first : second;
  const std::optional<Expr> a = with_domain(first, domain.rows, domain.cols);
  const std::optional<Expr> b = with_domain(second, domain.rows, domain.cols);
  return a && b ? merge_over_one_domain(*a, *b) : std::nullopt;
}

}  // namespace

void merge_regions(Program& program) {
  std::vector<bool> removed(program.steps.size());
  for (std::size_t step = 1; step < program.steps.size(); ++step) {
    const auto* first = std::get_if<RegionKernel>(&program.steps[step - 1]);
    auto* second = std::get_if<RegionKernel>(&program.steps[step]);
    if (first == nullptr || second == nullptr) continue;
    if (std::optional<Expr> merged = merge(first->expr, second->expr)) {
      second->expr = std::move(*merged);
      removed[step - 1] = true;
    }
  }
  remove_steps(program, removed);
}

}  // namespace warploom::compile
