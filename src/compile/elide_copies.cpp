#include <algorithm>
#include <map>

#include "compile/passes.h"
#include "compile/relocation.h"

namespace warploom::compile {
namespace {

/// Whether a step can write its results in any order. Attention needs its features side by side,
/// and a matmul's are left dense for fuse_epilogues, which takes the copy in.
bool can_scatter(const Kernel& step) {
  if (const auto* attention = std::get_if<AttentionKernel>(&step)) {
    const Layout& result = attention->result.layout;
    return result.is_simple() && result.axes[3].is_contiguous();
  }
  return std::holds_alternative<RegionKernel>(step);
}

/// Whether a copy only moves rows apart, as into a padded image or a concatenation.
bool spreads_rows(const View& from, const View& to) {
  constexpr std::int64_t shortest_row = 8;
  const Axis places = to.layout.flattened();
  return from.layout.is_dense() && ir::known_equal(places.step(), 1) &&
         ir::example_of(places.runs().back().size) >= shortest_row;
}

/// Whether a step can read `storage` through any layout. A subscript has a stride of its own.
bool can_gather(const Kernel& step, StorageId storage) {
  const auto* region = std::get_if<RegionKernel>(&step);
  if (region == nullptr) return std::holds_alternative<MatmulKernel>(step);
  return std::ranges::none_of(region->expr.instrs, [&](const Instr& instr) {
    return instr.access.view.storage == storage && !instr.access.subscripts.empty();
  });
}

/// The users of `from`, by step, changed to find its values in `to`; absent if one cannot.
std::optional<std::map<int, Kernel>> redirected(const Program& program, const Uses& uses, int copy,
                                                const View& from, const View& to,
                                                const Target& target) {
  const Dim elements = element_count(program.storages[from.storage].type.shape);
  const std::optional<Relocation> relocate = Relocation::of(from.layout, to.layout, elements);
  const bool keeps_order = from.layout.is_dense() && to.layout.is_dense();
  if (!relocate) return std::nullopt;
  if (!keeps_order && uses.readers.size() > 1) {
    const auto adapts = [&](int step) { return can_gather(program.steps[step], from.storage); };
    if (!target.loops_over_rows() || !spreads_rows(from, to) ||
        !std::ranges::all_of(uses.readers, adapts)) {
      return std::nullopt;
    }
  }

  std::map<int, Kernel> users;
  for (const auto list : {&Uses::readers, &Uses::writers}) {
    for (const int user : uses.*list) {
      if (user != copy) users.emplace(user, program.steps[user]);
    }
  }
  for (auto& [step, kernel] : users) {
    bool fits = true;
    for_each_view(kernel, [&](View& view) {
      if (view.storage != from.storage) return;
      const std::optional<Layout> layout = (*relocate)(view.layout);
      fits = fits && layout;
      if (layout) view = {to.storage, view.dtype, *layout};
    });
    const auto* matmul = std::get_if<MatmulKernel>(&kernel);
    const bool writes = std::ranges::count(uses.writers, step) > 0;
    if (!fits || (!keeps_order && writes && !can_scatter(kernel)) ||
        (matmul != nullptr && !target.accepts(*matmul, program))) {
      return std::nullopt;
    }
  }
  return users;
}

}  // namespace

void elide_copies(Program& program, const Target& target) {
  std::vector<Uses> uses = uses_of(program);
  std::vector<bool> removed(program.steps.size());
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    const auto* region = std::get_if<RegionKernel>(&program.steps[step]);
    if (region == nullptr || region->expr.instrs.size() != 1) continue;
    const View from = region->expr.instrs[0].access.view;
    const View to = region->expr.stores[0].access.view;
    if (from.storage == no_storage || program.storages[from.storage].kind != StorageKind::scratch ||
        program.storages[to.storage].kind == StorageKind::state || from.dtype != to.dtype) {
      continue;
    }
    std::optional<std::map<int, Kernel>> users =
        redirected(program, uses[from.storage], step, from, to, target);
    if (!users) continue;
    for (auto& [user, kernel] : *users) program.steps[user] = std::move(kernel);
    removed[step] = true;
    // From here on, those who used the source count as users of the destination.
    for (const auto list : {&Uses::readers, &Uses::writers}) {
      std::vector<int>& steps = uses[to.storage].*list;
      std::ranges::copy(uses[from.storage].*list, std::back_inserter(steps));
      std::erase(steps, step);
    }
  }
  remove_steps(program, removed);
}

}  // namespace warploom::compile
