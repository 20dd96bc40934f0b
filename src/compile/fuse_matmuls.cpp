#include <algorithm>

#include "compile/expr.h"
#include "compile/passes.h"
#include "ir/rules.h"

namespace warploom::compile {
namespace {

// A gated activation combines two results. More would crowd the accumulators out of registers.
constexpr std::int64_t max_parts = 2;

// Linears whose weights differ in type cannot be joined, but can each repeat the norm before them.
constexpr std::size_t max_prologue_copies = 3;

bool loads_from(const Instr& instr, StorageId storage) {
  return instr.kind == InstrKind::load && instr.access.view.storage == storage;
}

/// `expr` as `rows` by `cols`, with its elements reordered so that `load` goes through memory in
/// order. This is how a transpose after a matmul turns into the layout of its store.
std::optional<Expr> in_memory_order(const Expr& expr, const Layout& load, const Dim& rows,
                                    const Dim& cols) {
  const std::vector<Run> runs = load.flattened().runs();
  Dims digits(runs.size());
  std::ranges::transform(runs, digits.begin(), &Run::size);
  std::vector<int> order = ir::identity_order(static_cast<int>(runs.size()));
  std::ranges::stable_sort(order, [&](int a, int b) {
    return ir::example_of(runs[a].stride) > ir::example_of(runs[b].stride);
  });
  return relayout(expr, [&](const Layout& layout) -> std::optional<Layout> {
    const std::optional<Layout> split = layout.reshaped(digits);
    if (!split) return std::nullopt;
    return split->transposed(order).reshaped({rows, cols});
  });
}

/// `matmul`, whose epilogue is plain, with `region` as its epilogue.
std::optional<MatmulKernel> with_epilogue(MatmulKernel matmul, const Expr& region) {
  const View result = matmul.epilogue.stores[0].access.view;
  const Dim &rows = result.dim(0), &all_cols = result.dim(1);
  const Dim elements = region.rows * region.cols, cols = elements / rows;
  if (!ir::known_multiple(elements, rows) || !ir::known_multiple(all_cols, cols) ||
      !(all_cols / cols).is_number() || all_cols / cols > max_parts) {
    return std::nullopt;
  }
  const auto first_load = std::ranges::find_if(
      region.instrs, [&](const Instr& instr) { return loads_from(instr, result.storage); });
  std::optional<Expr> epilogue =
      in_memory_order(region, first_load->access.view.layout, rows, cols);
  if (!epilogue) return std::nullopt;

  const std::vector<Axis> part_axes{Axis(rows, all_cols), Axis(cols, 1)};
  for (Instr& instr : epilogue->instrs) {
    if (!loads_from(instr, result.storage)) continue;
    const Layout& layout = instr.access.view.layout;
    if (!instr.access.subscripts.empty() || layout.axes != part_axes ||
        !ir::known_multiple(layout.offset, cols)) {
      return std::nullopt;
    }
    instr = {.kind = InstrKind::accumulator, .part = static_cast<int>(layout.offset / cols)};
  }
  matmul.parts = static_cast<int>(all_cols / cols);
  matmul.epilogue = tidy(std::move(*epilogue));
  return matmul;
}

/// Whether the type of a matmul's left operand has the range for its result. FP8 and NVFP4 weights
/// fill their own range, and the region after the matmul applies their scale. Until then the
/// product is thousands of times too large for anything with less range than f32 or bf16.
bool result_fits_operand_type(const MatmulKernel& matmul, const Program& program,
                              const std::vector<Uses>& uses) {
  if (matmul.lhs.dtype == DType::bf16) return true;
  if (is_integer(matmul.lhs.dtype)) return false;
  const auto is_scaled = [](const View& view) {
    return view.dtype == DType::fp8 || view.dtype == DType::nvfp4;
  };
  bool awaits_scale = is_scaled(matmul.rhs);
  // The weights may have been unpacked into scratch.
  for (const int writer : uses[matmul.rhs.storage].writers) {
    if (!std::holds_alternative<RegionKernel>(program.steps[writer])) continue;
    for_each_read(program.steps[writer],
                  [&](const View& view) { awaits_scale = awaits_scale || is_scaled(view); });
  }
  return !awaits_scale;
}

/// If a region that stays apart rounds all its results to the matmul's 16-bit type, then the
/// matmul's result can cross memory in that type too.
void narrow_result(Program& program, MatmulKernel& matmul, Expr& region) {
  const DType narrow = matmul.lhs.dtype;
  const auto rounds = [&](const Store& store) { return store.access.view.dtype == narrow; };
  if (!std::ranges::all_of(region.stores, rounds)) return;
  View& result = matmul.epilogue.stores[0].access.view;
  result.dtype = program.storages[result.storage].type.dtype = narrow;
  for (Instr& instr : region.instrs) {
    if (loads_from(instr, result.storage)) instr.dtype = instr.access.view.dtype = narrow;
  }
}

/// Whether `view` is all of a scratch storage that one step writes and one step reads.
bool is_handover(const View& view, const Program& program, const std::vector<Uses>& uses) {
  return program.storages[view.storage].kind == StorageKind::scratch &&
         covers_storage(view, program) && uses[view.storage].writers.size() == 1 &&
         uses[view.storage].readers.size() == 1;
}

/// Such a step, like the copy of a state that is about to be written, cannot be delayed.
bool reads_what_changes(int step, const Program& program, const std::vector<Uses>& uses) {
  bool changes = false;
  for_each_read(program.steps[step], [&](const View& view) {
    const std::vector<int>& writers = uses[view.storage].writers;
    changes = changes || (!writers.empty() && writers.back() > step);
  });
  return changes;
}

/// `reader` with `region` as its prologue, if it is a matmul that reads that only as its left
/// operand.
std::optional<MatmulKernel> with_prologue(const Kernel& reader, const Expr& region,
                                          const Program& program) {
  const auto* matmul = std::get_if<MatmulKernel>(&reader);
  const StorageId operand = region.stores[0].access.view.storage;
  int reads = 0;
  for_each_read(reader, [&](const View& view) { reads += view.storage == operand ? 1 : 0; });
  if (matmul == nullptr || reads != 1 || matmul->lhs.storage != operand ||
      !covers_storage(matmul->lhs, program)) {
    return std::nullopt;
  }
  MatmulKernel fused = *matmul;
  fused.prologue = with_domain(region, fused.lhs.dim(0) * fused.lhs.dim(1), fused.lhs.dim(2));
  if (!fused.prologue) return std::nullopt;
  fused.lhs.storage = fused.prologue->stores[0].access.view.storage = no_storage;
  return fused;
}

}  // namespace

void fuse_epilogues(Program& program, const Target& target) {
  const std::vector<Uses> uses = uses_of(program);
  std::vector<bool> removed(program.steps.size());
  // Backwards, so that of two matmuls that feed one region the later takes it.
  for (std::size_t step = program.steps.size(); step-- > 0;) {
    auto* matmul = std::get_if<MatmulKernel>(&program.steps[step]);
    if (matmul == nullptr) continue;
    const View& result = matmul->epilogue.stores[0].access.view;
    if (!is_handover(result, program, uses)) continue;
    Kernel& reader = program.steps[uses[result.storage].readers[0]];
    auto* region = std::get_if<RegionKernel>(&reader);
    if (region == nullptr || region->expr.has_reductions()) continue;

    std::optional<MatmulKernel> fused = with_epilogue(*matmul, region->expr);
    if (fused && target.accepts(*fused, program)) {
      reader = std::move(*fused);
      removed[step] = true;
    } else if (fused && result_fits_operand_type(*matmul, program, uses)) {
      narrow_result(program, *matmul, region->expr);
    }
  }
  remove_steps(program, removed);
}

void fuse_prologues(Program& program, const Target& target) {
  const std::vector<Uses> uses = uses_of(program);
  std::vector<bool> removed(program.steps.size());
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    const auto* region = std::get_if<RegionKernel>(&program.steps[step]);
    if (region == nullptr || reads_what_changes(step, program, uses)) continue;
    const View& operand = region->expr.stores[0].access.view;
    const Uses& use = uses[operand.storage];
    if (program.storages[operand.storage].kind != StorageKind::scratch || use.writers.size() != 1 ||
        !covers_storage(operand, program) || use.readers.size() > max_prologue_copies) {
      continue;
    }
    std::vector<MatmulKernel> fused;
    for (const int reader : use.readers) {
      std::optional<MatmulKernel> matmul =
          with_prologue(program.steps[reader], region->expr, program);
      if (matmul && target.accepts(*matmul, program)) fused.push_back(std::move(*matmul));
    }
    if (fused.size() != use.readers.size()) continue;
    for (std::size_t i = 0; i < fused.size(); ++i)
      program.steps[use.readers[i]] = std::move(fused[i]);
    removed[step] = true;
  }
  remove_steps(program, removed);
}

}  // namespace warploom::compile
