#include <algorithm>

#include "compile/expr.h"
#include "compile/passes.h"

namespace warploom::compile {
namespace {

constexpr std::size_t max_stores = 4;

// Each reduction of a row is a pass that repeats the loads, such as a wide filter's.
constexpr std::int64_t max_repeated_loads = 32;

// Queries, keys and values.
constexpr int joined_parts = 3;

// A region that moves up keeps its results alive for longer.
constexpr int max_steps_passed = 3;

const Store* store_to(const Expr& expr, StorageId storage) {
  const auto store =
      std::ranges::find(expr.stores, storage, [](const Store& s) { return s.access.view.storage; });
  return store == expr.stores.end() ? nullptr : &*store;
}

/// Whether `load` is the element that `store` has just written, or its row's one element.
bool reads_back(Access load, const Access& store) {
  if (store.cols().is_broadcast() && load.cols().is_broadcast())
    load.view.layout.axes[1] = store.cols();
  return load == store && load.subscripts.empty();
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
    if (store_to(first, instr.access.view.storage) != nullptr) {
      const auto store = std::ranges::find_if(
          first.stores, [&](const Store& s) { return reads_back(instr.access, s.access); });
      if (store == first.stores.end()) return std::nullopt;
      instr = {.kind = InstrKind::apply, .dtype = instr.dtype, .args = {store->value}};
    }
    merged.instrs.push_back(std::move(instr));
  }
  for (Store& store : second.stores) {
    // Only indexed stores can meet: all others fill different parts of a concatenation.
    const bool may_meet = !store.access.subscripts.empty();
    if (may_meet && store_to(first, store.access.view.storage) != nullptr) return std::nullopt;
    shift(store.value);
    for (Subscript& subscript : store.access.subscripts) shift(subscript.value);
    merged.stores.push_back(std::move(store));
  }
  return tidy(std::move(merged));
}

/// A region that reduces rows of `cols` elements to one, as one that stores that in every column.
Expr spread(Expr expr, const Dim& cols) {
  const auto spans = [&](const Instr& i) {
    return i.kind == InstrKind::reduce && ir::known_equal(i.extent, cols);
  };
  if (expr.cols != 1 || std::ranges::none_of(expr.instrs, spans)) return expr;
  expr.cols = cols;
  for (Store& store : expr.stores) store.access.view.layout.axes[1] = Axis(cols, 0);
  return expr;
}

std::optional<Expr> merge(const Expr& first, const Expr& second) {
  if (first.stores.size() + second.stores.size() > max_stores) return std::nullopt;
  if (second.has_reductions() && !first.has_reductions() &&
      std::ranges::count(first.instrs, InstrKind::load, &Instr::kind) > max_repeated_loads) {
    return std::nullopt;
  }
  // Reductions fix a domain; failing those, the one with more rows has the simpler columns.
  const bool follow_first =
      first.has_reductions() ||
      (!second.has_reductions() && ir::example_of(first.rows) > ir::example_of(second.rows));
  const Expr& domain = follow_first ? first : second;
  const std::optional<Expr> a = with_domain(first, domain.rows, domain.cols);
  const std::optional<Expr> b = with_domain(second, domain.rows, domain.cols);
  return a && b ? merge_over_one_domain(*a, *b) : std::nullopt;
}

using Visitor = void (*)(const Kernel&, const std::function<void(const View&)>&);

/// Whether a storage that `in_a` finds in `a` is one that `in_b` finds in `b`.
bool meet(const Kernel& a, Visitor in_a, const Kernel& b, Visitor in_b) {
  bool found = false;
  in_a(a, [&](const View& x) {
    in_b(b, [&](const View& y) { found = found || x.storage == y.storage; });
  });
  return found;
}

bool must_follow(const Kernel& later, const Kernel& earlier) {
  return meet(later, for_each_read, earlier, for_each_write) ||
         meet(later, for_each_write, earlier, for_each_read) ||
         meet(later, for_each_write, earlier, for_each_write);
}

/// An epilogue of one part as one of `joined_parts`, each `cols` wide.
std::optional<Expr> in_parts(const Expr& epilogue, const Dim& cols) {
  std::optional<Expr> all;
  for (int part = 0; part < joined_parts; ++part) {
    std::optional<Expr> own = relayout(
        epilogue, [&](const Layout& layout) { return layout.sliced(1, cols * part, cols, 1); });
    if (!own) return std::nullopt;
    for (Instr& instr : own->instrs) {
      if (instr.kind == InstrKind::accumulator) instr.part = part;
    }
    all = all ? merge_over_one_domain(*all, *own) : own;
    if (!all) return std::nullopt;
  }
  return all;
}

/// Joined linears with a region that reads one's results, as the write of keys to a cache does.
std::optional<MatmulKernel> merge(MatmulKernel matmul, const Expr& region) {
  const Dim rows = matmul.epilogue.rows, columns = matmul.rhs.dim(1);
  if (!ir::known_multiple(columns, joined_parts) || region.has_reductions() ||
      (matmul.parts != 1 && matmul.parts != joined_parts)) {
    return std::nullopt;
  }
  const Dim cols = columns / joined_parts;
  const std::optional<Expr> second = with_domain(region, rows, cols);
  if (!second) return std::nullopt;
  std::optional<Expr> epilogue =
      matmul.parts == 1 ? in_parts(matmul.epilogue, cols) : matmul.epilogue;
  if (epilogue) epilogue = merge_over_one_domain(*epilogue, *second);
  if (!epilogue) return std::nullopt;
  matmul.parts = joined_parts;
  matmul.epilogue = std::move(*epilogue);
  return matmul;
}

/// Moves the region `step` into an earlier step, past those that it does not depend on.
bool merge_back(Program& program, const Target& target, std::size_t step,
                const std::vector<bool>& removed) {
  const Kernel& second = program.steps[step];
  int passed = 0;
  for (std::size_t earlier = step; earlier-- > 0 && passed <= max_steps_passed;) {
    if (removed[earlier]) continue;
    Kernel& first = program.steps[earlier];
    const bool is_bound = must_follow(second, first);
    const bool is_related =
        passed == 0 || is_bound || meet(second, for_each_read, first, for_each_read);
    auto* region = std::get_if<RegionKernel>(&first);
    if (region != nullptr && is_related) {
      const Expr &a = region->expr, &b = std::get<RegionKernel>(second).expr;
      if (std::optional<Expr> merged = merge(spread(a, b.cols), spread(b, a.cols))) {
        region->expr = std::move(*merged);
        return true;
      }
    }
    const auto* matmul = std::get_if<MatmulKernel>(&first);
    if (matmul != nullptr && is_bound && !meet(second, for_each_write, first, for_each_read) &&
        !meet(second, for_each_write, first, for_each_write)) {
      std::optional<MatmulKernel> merged = merge(*matmul, std::get<RegionKernel>(second).expr);
      if (merged && target.accepts(*merged, program)) {
        first = std::move(*merged);
        return true;
      }
    }
    if (is_bound) return false;
    ++passed;
  }
  return false;
}

/// A value that only a merged region went on to read need not reach memory.
void drop_unread_stores(Program& program) {
  const std::vector<Uses> uses = uses_of(program);
  const auto is_unread = [&](const Store& store) {
    const StorageId storage = store.access.view.storage;
    return program.storages[storage].kind == StorageKind::scratch && uses[storage].readers.empty();
  };
  for (Kernel& step : program.steps) {
    auto* region = std::get_if<RegionKernel>(&step);
    if (region == nullptr || std::ranges::all_of(region->expr.stores, is_unread)) continue;
    if (std::erase_if(region->expr.stores, is_unread) > 0) region->expr = tidy(region->expr);
  }
}

}  // namespace

void merge_regions(Program& program, const Target& target) {
  std::vector<bool> removed(program.steps.size());
  for (std::size_t step = 1; step < program.steps.size(); ++step) {
    removed[step] = std::holds_alternative<RegionKernel>(program.steps[step]) &&
                    merge_back(program, target, step, removed);
  }
  remove_steps(program, removed);
  drop_unread_stores(program);
}

}  // namespace warploom::compile
