#include "compile/expr.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

namespace warploom::compile {
namespace {

std::vector<bool> find_used(Expr& expr) {
  std::vector<bool> used(expr.instrs.size());
  const auto mark = [&](int& index) { used[index] = true; };
  for_each_stored_value(expr, mark);
  for (std::size_t i = expr.instrs.size(); i-- > 0;) {
    if (used[i]) for_each_operand(expr.instrs[i], mark);
  }
  return used;
}

Dim infer_width(Instr& instr, const Expr& expr, const std::vector<Instr>& earlier) {
  if (instr.kind == InstrKind::reduce) return 1;
  if (instr.kind == InstrKind::accumulator) return expr.cols;
  const bool varies = has_access(instr) && !instr.access.cols().is_broadcast();
  Dim width = varies ? instr.access.cols().dim() : Dim(1);
  for_each_operand(instr, [&](int& index) {
    if (width == 1) width = earlier[index].width;
  });
  return width;
}

/// Skips casts to f32 from other floats, which change nothing within an expression.
const Instr& without_widening(const Expr& expr, int index) {
  const Instr& instr = expr.instrs[index];
  const bool widens = instr.kind == InstrKind::apply && instr.op == ir::ScalarOp::cast &&
                      instr.dtype == DType::f32 && is_float(expr.instrs[instr.args[0]].dtype);
  return widens ? without_widening(expr, instr.args[0]) : instr;
}

/// Files each term of a sum under `match`; false if one has no place there.
bool collect_terms(const Expr& expr, int index, AffineEpilogue& match, int& accumulators) {
  const Instr& instr = without_widening(expr, index);
  if (instr.kind == InstrKind::apply && instr.op == ir::ScalarOp::add) {
    return collect_terms(expr, instr.args[0], match, accumulators) &&
           collect_terms(expr, instr.args[1], match, accumulators);
  }
  if (instr.kind == InstrKind::accumulator) return instr.part == 0 && ++accumulators == 1;
  if (instr.kind != InstrKind::load || !instr.access.subscripts.empty() ||
      !is_float(instr.access.view.dtype)) {
    return false;
  }
  const bool is_bias = instr.access.rows().is_broadcast() && !match.bias;
  std::optional<View>& place = is_bias ? match.bias : match.residual;
  if (place) return false;
  place = instr.access.view;
  return true;
}

}  // namespace

bool Expr::has_reductions() const {
  return std::ranges::any_of(instrs, [](const Instr& i) { return i.kind == InstrKind::reduce; });
}

bool same_instr(const Instr& a, const Instr& b) {
  const auto fields = [](const Instr& i) {
    return std::tie(i.kind, i.dtype, i.op, i.args, i.reduce, i.literal, i.part, i.access);
  };
  return fields(a) == fields(b) && ir::known_equal(a.extent, b.extent) &&
         std::signbit(a.literal) == std::signbit(b.literal);
}

void for_each_operand(Instr& instr, const std::function<void(int&)>& visit) {
  for (int& arg : instr.args) visit(arg);
  for (Subscript& subscript : instr.access.subscripts) visit(subscript.value);
}

void for_each_stored_value(Expr& expr, const std::function<void(int&)>& visit) {
  for (Store& store : expr.stores) {
    visit(store.value);
    for (Subscript& subscript : store.access.subscripts) visit(subscript.value);
  }
}

ir::Number neutral_element(const Instr& reduction) {
  if (reduction.reduce == ir::ReduceOp::sum) return 0;
  const bool largest = reduction.reduce == ir::ReduceOp::min;
  constexpr float infinity = std::numeric_limits<float>::infinity();
  if (is_float(reduction.dtype)) return largest ? infinity : -infinity;
  return largest ? std::numeric_limits<std::int64_t>::max()
                 : std::numeric_limits<std::int64_t>::min();
}

bool moves_in_vectors(const View& view, std::int64_t count) {
  if (count == 1) return true;
  const Axis& last = view.layout.axes.back();
  if (last.stride() != 1 || last.runs().back().size % count != 0) return false;
  const Axis all = view.layout.flattened();
  return view.layout.offset % count == 0 &&
         std::all_of(all.runs().begin(), all.runs().end() - 1,
                     [&](const Run& run) { return run.stride % count == 0; });
}

std::int64_t typical_row_length(const Expr& expr) {
  Dim longest = expr.cols;
  for (const Instr& instr : expr.instrs) longest = max(longest, instr.extent);
  if (!longest.varies()) return longest;
  return longest <= 1024 ? 256 : 16384;
}

bool has_access(const Instr& instr) {
  return instr.kind == InstrKind::load || instr.kind == InstrKind::iota;
}

Expr tidy(Expr expr) {
  const std::vector<bool> used = find_used(expr);
  std::vector<Instr> kept;
  std::vector<int> moved_to(expr.instrs.size());
  const auto follow = [&](int& index) { index = moved_to[index]; };
  for (std::size_t i = 0; i < expr.instrs.size(); ++i) {
    if (!used[i]) continue;
    Instr& instr = expr.instrs[i];
    for_each_operand(instr, follow);
    instr.width = infer_width(instr, expr, kept);
    const auto twin =
        std::ranges::find_if(kept, [&](const Instr& k) { return same_instr(k, instr); });
    moved_to[i] = static_cast<int>(twin - kept.begin());
    if (twin == kept.end()) kept.push_back(std::move(instr));
  }
  for_each_stored_value(expr, follow);
  expr.instrs = std::move(kept);
  return expr;
}

std::optional<Expr> relayout(Expr expr,
                             const std::function<std::optional<Layout>(const Layout&)>& change) {
  std::vector<Layout*> layouts;
  for (Instr& instr : expr.instrs) {
    if (has_access(instr)) layouts.push_back(&instr.access.view.layout);
  }
  for (Store& store : expr.stores) layouts.push_back(&store.access.view.layout);
  for (Layout* layout : layouts) {
    std::optional<Layout> changed = change(*layout);
    if (!changed) return std::nullopt;
    *layout = std::move(*changed);
  }
  expr.rows = expr.stores[0].access.rows().dim();
  expr.cols = expr.stores[0].access.cols().dim();
  return tidy(std::move(expr));
}

std::optional<Expr> with_domain(const Expr& expr, const Dim& rows, const Dim& cols) {
  if (ir::known_equal(expr.rows, rows) && ir::known_equal(expr.cols, cols)) return expr;
  if (expr.has_reductions() || !ir::known_equal(expr.rows * expr.cols, rows * cols))
    return std::nullopt;
  return relayout(expr, [&](const Layout& layout) { return layout.reshaped({rows, cols}); });
}

Expr plain_epilogue(const View& destination) {
  return tidy({.rows = destination.dim(0),
               .cols = destination.dim(1),
               .instrs = {{.kind = InstrKind::accumulator}},
               .stores = {{.access = {destination}}}});
}

std::optional<AffineEpilogue> match_affine(const Expr& epilogue) {
  const Store& store = epilogue.stores[0];
  if (epilogue.stores.size() != 1 || !store.access.subscripts.empty()) return std::nullopt;
  const Instr& last = epilogue.instrs[store.value];
  const bool only_rounds = last.kind == InstrKind::apply && last.op == ir::ScalarOp::cast &&
                           last.dtype == store.access.view.dtype;
  AffineEpilogue match{.destination = store.access.view};
  int accumulators = 0;
  if (!collect_terms(epilogue, only_rounds ? last.args[0] : store.value, match, accumulators)) {
    return std::nullopt;
  }
  return accumulators == 1 ? std::optional(match) : std::nullopt;
}

}  // namespace warploom::compile
