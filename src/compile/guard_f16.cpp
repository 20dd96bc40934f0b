// f16 ends at 65504. An infinity in an operand cannot be looked for in the results, since an
// activation or an argmax may hide it, so each value is checked as it is stored.

#include <algorithm>

#include "compile/expr.h"
#include "compile/formula.h"
#include "compile/passes.h"

namespace warploom::compile {
namespace {

/// By storage: whether a matmul or an attention reads it as f16.
std::vector<bool> find_operands(const Program& program) {
  std::vector<bool> operands(program.storages.size());
  const auto note = [&](const View& view) {
    if (view.dtype == DType::f16 && view.storage != no_storage) operands[view.storage] = true;
  };
  for (const Kernel& step : program.steps) {
    if (const auto* matmul = std::get_if<MatmulKernel>(&step)) {
      for (const View& view : {matmul->lhs, matmul->rhs}) note(view);
    } else if (const auto* attention = std::get_if<AttentionKernel>(&step)) {
      for (const View& view : {attention->queries, attention->keys, attention->values}) note(view);
    }
  }
  return operands;
}

View whole(StorageId storage, const Program& program) {
  const TensorSpec& type = program.storages[storage].type;
  return {storage, type.dtype, Layout::dense(type.shape)};
}

/// Stores again what another step has stored, which could not check it.
RegionKernel check_of(const Access& stored, const Program& program) {
  const View view = stored.subscripts.empty() ? stored.view : whole(stored.view.storage, program);
  Expr expr = Formula::load(view).stored(view);
  expr.stores[0].is_guarded = true;
  return {std::move(expr)};
}

/// The stores of a step that round to f16 on the way to or from a matmul or an attention.
std::vector<Store*> narrowing_stores(Kernel& step, const std::vector<bool>& operands) {
  std::vector<Store*> stores;
  const auto add = [&](Expr& expr, bool all) {
    for (Store& store : expr.stores) {
      const View& view = store.access.view;
      if (view.dtype == DType::f16 && (all || operands[view.storage])) stores.push_back(&store);
    }
  };
  if (auto* region = std::get_if<RegionKernel>(&step)) {
    add(region->expr, false);
  } else if (auto* matmul = std::get_if<MatmulKernel>(&step)) {
    if (matmul->prologue) add(*matmul->prologue, true);
    add(matmul->epilogue, true);
  }
  return stores;
}

/// A state that is written and then only read comes out right when a run is repeated. Any other
/// gets a copy, from which it can be restored.
std::vector<Kernel> back_up_states(Program& program) {
  const std::vector<Uses> uses = uses_of(program);
  std::vector<Kernel> copies;
  for (StorageId id = 0; id < std::ssize(uses); ++id) {
    const Uses& use = uses[id];
    if (program.storages[id].kind != StorageKind::state || use.readers.empty() ||
        use.writers.empty() || use.readers.front() > use.writers.back()) {
      continue;
    }
    const auto backup = static_cast<StorageId>(program.storages.size());
    program.storages.push_back({.type = program.storages[id].type, .backup_of = id});
    copies.emplace_back(
        RegionKernel{Formula::load(whole(id, program)).stored(whole(backup, program))});
  }
  return copies;
}

}  // namespace

void guard_f16(Program& program, const Target& target) {
  const std::vector<bool> operands = find_operands(program);
  const auto has_f16_prologue = [](const Kernel& step) {
    const auto* matmul = std::get_if<MatmulKernel>(&step);
    return matmul != nullptr && matmul->prologue && matmul->lhs.dtype == DType::f16;
  };
  program.is_guarded = std::ranges::count(operands, true) > 0 ||
                       std::ranges::any_of(program.steps, has_f16_prologue);
  if (!program.is_guarded) return;
  for (std::size_t id = 0; id < operands.size(); ++id) {
    Storage& storage = program.storages[id];
    storage.is_guarded = operands[id] && storage.kind == StorageKind::weight;
  }

  std::vector<Kernel> steps = back_up_states(program);
  for (Kernel& step : program.steps) {
    const auto* matmul = std::get_if<MatmulKernel>(&step);
    const std::vector<Store*> stores = narrowing_stores(step, operands);
    const bool checks_itself =
        target.runs(step, program) && (matmul == nullptr || target.guards_stores(*matmul));
    std::vector<Kernel> checks;
    for (Store* store : stores) {
      store->is_guarded = checks_itself;
      if (!checks_itself) checks.emplace_back(check_of(store->access, program));
    }
    for_each_read(step, [&](const View& view) {
      Storage& storage = program.storages[view.storage];
      if (stores.empty() || storage.kind != StorageKind::input) return;
      storage.is_guarded = view.dtype == DType::f32;
    });
    steps.push_back(std::move(step));
    std::ranges::move(checks, std::back_inserter(steps));
  }
  program.steps = std::move(steps);
}

}  // namespace warploom::compile
