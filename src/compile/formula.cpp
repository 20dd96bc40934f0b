#include "compile/formula.h"

#include <algorithm>

#include "compile/expr.h"
#include "ir/rules.h"

namespace warploom::compile {
namespace {

// Shorter rows leave vector lanes and threads idle, which costs more than a div and a mod.
constexpr std::int64_t min_columns = 16;

Axis merged_axes(const Layout& layout, int begin, int end) {
  return Layout{0, {layout.axes.begin() + begin, layout.axes.begin() + end}}.flattened();
}

Layout as_matrix(const Layout& layout, int split, const std::optional<Axis>& columns = {}) {
  const int rank = static_cast<int>(layout.axes.size());
  return {layout.offset,
          {merged_axes(layout, 0, split), columns.value_or(merged_axes(layout, split, rank))}};
}

Instr load_of(const Access& access) {
  const DType stored = access.view.dtype;
  return {.kind = InstrKind::load,
          .dtype = is_quantised(stored) ? DType::f32 : stored,
          .access = access};
}

Instr cast_of(int value, DType dtype) {
  return {.kind = InstrKind::apply, .dtype = dtype, .args = {value}, .op = ir::ScalarOp::cast};
}

/// Integers are computed in 64 bits, so a narrower result has to be wrapped.
bool may_overflow(ir::ScalarOp op, DType dtype) {
  using enum ir::ScalarOp;
  return is_integer(dtype) && size_of(dtype) < 8 &&
         (op == add || op == sub || op == mul || op == div || op == neg || op == abs ||
          op == shift_left);
}

}  // namespace

Formula Formula::load(const View& view) { return {view.layout.dims(), load_of({view})}; }

Formula Formula::literal(const TensorSpec& type, ir::Number value) {
  return {type.shape, {.kind = InstrKind::literal, .dtype = type.dtype, .literal = value}};
}

Formula Formula::iota(const Dim& count, const Dim& first) {
  const View offsets{no_storage, DType::i64, {first, {Axis(count, 1)}}};
  return {{count}, {.kind = InstrKind::iota, .dtype = DType::i64, .access = {offsets}}};
}

Formula Formula::apply(ir::ScalarOp op, DType result, std::span<const Formula> operands) {
  Formula formula = operands[0];
  Instr instr{.kind = InstrKind::apply, .dtype = result, .args = {formula.root_}, .op = op};
  for (const Formula& operand : operands.subspan(1)) instr.args.push_back(formula.include(operand));
  formula.root_ = formula.add({std::move(instr), {}});
  if (may_overflow(op, result)) formula.root_ = formula.add({cast_of(formula.root_, result), {}});
  return formula;
}

Formula Formula::take(const View& table, int axis, const Formula& indices) {
  Access access{table, {{indices.root_, table.layout.axes[axis].step(), table.dim(axis)}}};
  access.view.layout.axes[axis] = Axis(indices.shape_[axis], 0);
  Formula formula = indices;
  formula.root_ = formula.add({load_of(access), {}});
  return formula;
}

std::optional<Formula> Formula::viewed(const LayoutChange& change) const {
  Formula result = *this;
  result.shape_ = change(Layout::dense(shape_))->dims();
  for (Term& term : result.terms_) {
    if (!has_access(term.instr)) continue;
    std::optional<Layout> changed = change(term.instr.access.view.layout);
    if (!changed) return std::nullopt;
    term.instr.access.view.layout = std::move(*changed);
  }
  if (result.reduction_count() > reduction_count()) return std::nullopt;
  return result;
}

Formula Formula::without_repeats() const {
  Formula result = *this;
  for (std::size_t axis = 0; axis < shape_.size() && !has_reductions(); ++axis) {
    const auto varies = [&](const Term& term) {
      return has_access(term.instr) && !term.instr.access.view.layout.axes[axis].is_broadcast();
    };
    if (std::ranges::any_of(terms_, varies)) continue;
    result.shape_[axis] = 1;
    for (Term& term : result.terms_) {
      if (has_access(term.instr)) term.instr.access.view.layout.axes[axis] = Axis();
    }
  }
  return result;
}

std::optional<Formula> Formula::reduced(ir::ReduceOp op) const {
  const Dim& extent = shape_.back();
  if (has_reductions() && !ir::known_equal(reduction_count() * extent, element_count(shape_)))
    return std::nullopt;
  Formula result = *this;
  result.shape_.back() = 1;
  for (Term& term : result.terms_) {
    if (!has_access(term.instr)) continue;
    const Axis last = std::exchange(term.instr.access.view.layout.axes.back(), Axis());
    if (!term.reduced_axis) term.reduced_axis = last;
  }
  result.root_ = result.add({{.kind = InstrKind::reduce,
                              .dtype = dtype(),
                              .args = {root_},
                              .reduce = op,
                              .extent = extent},
                             {}});
  return result;
}

Expr Formula::stored(const View& destination, std::span<const Index> indices) const {
  Formula whole = *this;
  Store store{.access = {destination}, .value = root_};
  for (const Index& index : indices) {
    store.access.subscripts.push_back({whole.include(*index.values), index.stride, index.limit});
  }
  const int split = whole.first_column_axis(destination.layout);
  store.access.view.layout = as_matrix(destination.layout, split);
  Expr expr{
      .rows = store.access.rows().dim(), .cols = store.access.cols().dim(), .stores = {store}};
  for (Term& term : whole.terms_) {
    Layout& layout = term.instr.access.view.layout;
    if (has_access(term.instr)) layout = as_matrix(layout, split, term.reduced_axis);
    expr.instrs.push_back(std::move(term.instr));
  }
  return tidy(std::move(expr));
}

std::optional<View> Formula::as_view() const {
  if (terms_.size() != 1 || terms_[0].instr.kind != InstrKind::load) return std::nullopt;
  return terms_[0].instr.access.view;
}

bool Formula::has_reductions() const {
  const auto reduces = [](const Term& term) { return term.instr.kind == InstrKind::reduce; };
  return std::ranges::any_of(terms_, reduces);
}

std::int64_t Formula::longest_reduction() const {
  std::int64_t longest = 0;
  for (const Term& term : terms_) {
    if (term.instr.kind == InstrKind::reduce)
      longest = std::max(longest, ir::example_of(term.instr.extent));
  }
  return longest;
}

Dim Formula::reduction_count() const {
  if (!has_reductions()) return 0;
  return element_count(ir::sub_shape(shape_, 0, first_uniform_axis()));
}

bool Formula::is_costly() const {
  return std::ranges::any_of(terms_, [](const Term& term) {
    if (term.instr.kind != InstrKind::apply) return false;
    const bool divides = term.instr.op == ir::ScalarOp::div || term.instr.op == ir::ScalarOp::mod;
    return ir::traits(term.instr.op).costly || (divides && is_integer(term.instr.dtype));
  });
}

int Formula::add(Term term) {
  const auto twin = std::ranges::find_if(terms_, [&](const Term& known) {
    return same_instr(known.instr, term.instr) && known.reduced_axis == term.reduced_axis;
  });
  const auto index = static_cast<int>(twin - terms_.begin());
  if (twin == terms_.end()) terms_.push_back(std::move(term));
  return index;
}

int Formula::include(const Formula& other) {
  std::vector<int> moved_to;
  for (Term term : other.terms_) {
    for_each_operand(term.instr, [&](int& index) { index = moved_to[index]; });
    moved_to.push_back(add(std::move(term)));
  }
  return moved_to[other.root_];
}

int Formula::first_uniform_axis() const {
  int axis = static_cast<int>(shape_.size());
  const auto is_uniform = [&](const Term& term) {
    return !term.reduced_axis || term.instr.access.view.layout.axes[axis - 1].is_broadcast();
  };
  while (axis > 0 && std::ranges::all_of(terms_, is_uniform)) --axis;
  return axis;
}

int Formula::first_column_axis(const Layout& destination) const {
  if (has_reductions()) return first_uniform_axis();
  const int rank = static_cast<int>(shape_.size());
  const auto stays_simple = [&](int from) {
    return merged_axes(destination, from, rank).is_simple() &&
           std::ranges::all_of(terms_, [&](const Term& term) {
             return !has_access(term.instr) ||
                    merged_axes(term.instr.access.view.layout, from, rank).is_simple();
           });
  };
  const auto is_short = [&](int from) {
    const Dim columns = element_count(ir::sub_shape(shape_, from, rank));
    return columns.is_number() ? columns < min_columns : columns == 1;
  };
  int axis = rank;
  while (axis > 0 && (is_short(axis) || stays_simple(axis - 1))) --axis;
  return axis;
}

}  // namespace warploom::compile
