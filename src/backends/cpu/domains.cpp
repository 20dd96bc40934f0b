#include "backends/cpu/domains.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/chains.h"
#include "compile/expr.h"

namespace warploom::cpu {
namespace {

using compile::Access;
using compile::Axis;
using compile::Expr;
using compile::Layout;

/// Rows shorter than this leave most of each vector idle.
constexpr std::int64_t narrow_domain = 8;

template <typename AnExpr>
auto accesses_of(AnExpr& expr) {
  std::vector<decltype(&expr.stores[0].access)> all;
  for (auto& instr : expr.instrs) {
    if (compile::has_access(instr)) all.push_back(&instr.access);
  }
  for (auto& store : expr.stores) all.push_back(&store.access);
  return all;
}

/// The length of the runs of adjacent columns, if the accesses agree on one that is worth a row.
std::int64_t adjacent_cols(const Expr& expr) {
  std::int64_t length = expr.cols;
  for (const Access* access : accesses_of(expr)) {
    if (access->cols().stride() == 1) length = std::gcd(length, access->cols().inner_size());
  }
  return length >= narrow_domain ? length : static_cast<std::int64_t>(expr.cols);
}

}  // namespace

Expr with_adjacent_rows_last(const Expr& expr) {
  for (const Access* access : accesses_of(expr)) {
    const compile::Runs& runs = access->rows().runs();
    const auto* adjacent =
        std::ranges::find_if(runs, [](const auto& run) { return run.stride == 1; });
    if (runs.end() - adjacent < 2 || adjacent->size < narrow_domain || access->cols().stride() == 1)
      continue;
    const Dim inner = Axis(std::vector(adjacent + 1, runs.end())).dim();
    const Dims split{expr.rows / adjacent->size / inner, adjacent->size, inner};
    Expr reordered = expr;
    for (Access* each : accesses_of(reordered)) {
      const std::optional<Layout> parts = Layout{0, {each->rows()}}.reshaped(split);
      if (!parts) return expr;
      each->view.layout.axes[0] = parts->transposed({0, 2, 1}).flattened();
    }
    return adjacent_rows(reordered) > 0 ? reordered : expr;
  }
  return expr;
}

std::int64_t adjacent_rows(const Expr& expr) {
  const std::vector<const Access*> accesses = accesses_of(expr);
  const auto is_contiguous_down = [](const Access* a) { return a->rows().stride() == 1; };
  if (std::ranges::none_of(accesses, is_contiguous_down)) return 0;
  const std::vector<ValueFacts> facts = facts_of(expr);
  std::int64_t length = expr.rows, votes = 0;
  for (const Access* access : accesses) {
    const Axis &rows = access->rows(), &cols = access->cols();
    // Neither an index nor a bias is enough memory to matter.
    const bool is_gathered = std::ranges::any_of(
        access->subscripts, [&](const auto& subscript) { return facts[subscript.value].varies; });
    if (rows.stride() == 0 || (cols.is_broadcast() && !is_gathered)) continue;
    if (cols.stride() == 1 && cols.inner_size() >= narrow_domain && !is_gathered) {
      --votes;
    } else if (rows.stride() == 1) {
      votes += is_gathered ? 2 : 1;
      length = std::gcd(length, rows.inner_size());
    }
  }
  const auto splits = [&](const Access* access) {
    return Layout{0, {access->rows()}}.reshaped({expr.rows / length, length}).has_value();
  };
  return votes > 0 && length >= narrow_domain && std::ranges::all_of(accesses, splits) ? length : 0;
}

Expr turned(Expr expr, std::int64_t adjacent) {
  const std::int64_t outer = expr.rows / adjacent;
  for (Access* access : accesses_of(expr)) {
    Layout& layout = access->view.layout;
    const Layout rows = Layout{0, {access->rows()}}.reshaped({outer, adjacent}).value();
    const Axis cols = access->cols().is_broadcast() ? Axis(expr.cols, 0) : access->cols();
    layout.axes = {Layout{0, {rows.axes[0], cols}}.flattened(), rows.axes[1]};
  }
  expr.rows = outer * expr.cols;
  expr.cols = adjacent;
  return expr;
}

Expr with_best_domain(const Expr& expr) {
  if (expr.has_reductions()) return expr;
  if (const std::int64_t adjacent = adjacent_rows(expr)) return turned(expr, adjacent);
  if (const std::int64_t cols = adjacent_cols(expr); cols < expr.cols) {
    return compile::with_domain(expr, expr.rows * expr.cols / cols, cols).value_or(expr);
  }
  return expr.cols < narrow_domain && expr.rows > expr.cols ? turned(expr, expr.rows) : expr;
}

}  // namespace warploom::cpu
