#include "backends/cpu/packed_lookup.h"

#include <optional>

#include "backends/cpu/packing.h"
#include "compile/expr.h"
#include "ir/primitives.h"
#include "ir/printer.h"

namespace warploom::cpu {
namespace {

using namespace compile;

std::string contents_of(const Tensor& weight) {
  const bool is_reshaped = ir::op_of<ir::Reshape>(weight) != nullptr;
  return is_reshaped ? contents_of(ir::input_of(weight)) : ir::fingerprint(weight);
}

/// A packed weight whose columns are the rows that `load` chooses from.
std::optional<StorageId> find_packed_copy(const Instr& load, const Program& program,
                                          std::span<runtime::Memory* const> weights) {
  if (load.kind != InstrKind::load || load.access.subscripts.size() != 1) return std::nullopt;
  const View& view = load.access.view;
  const Subscript& row = load.access.subscripts.front();
  const Storage& table = program.storages[view.storage];
  if (table.kind != StorageKind::weight || is_integer(view.dtype) ||
      view.layout.lowest_offset() < 0 || view.layout.highest_offset() >= row.stride) {
    return std::nullopt;
  }
  const TensorType wanted{view.dtype, {1, row.limit, row.stride}};
  for (StorageId id = 0; id < std::ssize(weights); ++id) {
    const Storage& copy = program.storages[id];
    if (weights[id] != nullptr && copy.form == WeightForm{.packed = true} && copy.type == wanted &&
        contents_of(copy.source) == contents_of(table.source)) {
      return id;
    }
  }
  return std::nullopt;
}

int append(Expr& expr, Instr instr) {
  expr.instrs.push_back(std::move(instr));
  return static_cast<int>(expr.instrs.size()) - 1;
}

/// With panels of width w, element j of row i lies at i + i / w * (k - 1) * w + j * w.
void address_panels(Access& access, const PanelLayout& panels, Expr& expr) {
  const std::int64_t width = panels.panel_cols;
  access.view.dtype = panels.dtype;
  access.view.layout.offset *= width;
  for (Axis& axis : access.view.layout.axes) {
    std::vector<Run> runs = axis.runs();
    for (Run& run : runs) run.stride *= width;
    axis = Axis(runs);
  }
  const int row = access.subscripts.front().value;
  const int divisor =
      append(expr, {.dtype = DType::i64, .literal = static_cast<ir::Number>(width)});
  const int panel = append(expr, {.kind = InstrKind::apply,
                                  .dtype = DType::i64,
                                  .width = expr.instrs[row].width,
                                  .args = {row, divisor},
                                  .op = ir::ScalarOp::div});
  access.subscripts = {{row, 1, panels.n}, {panel, (panels.k - 1) * width, panels.panel_count()}};
}

}  // namespace

RegionKernel with_packed_lookups(const RegionKernel& region, const Program& program,
                                 std::span<runtime::Memory* const> weights) {
  Expr expr = region.expr;
  std::vector<int> moved_to;
  const auto follow = [&](int& index) { index = moved_to[index]; };
  for (Instr& instr : std::exchange(expr.instrs, {})) {
    for_each_operand(instr, follow);
    if (const auto copy = find_packed_copy(instr, program, weights)) {
      instr.access.view.storage = *copy;
      // No strides describe quantised panels, so the evaluator finds its way in those.
      if (!is_quantised(instr.access.view.dtype)) {
        address_panels(instr.access, static_cast<PackedWeight*>(weights[*copy])->layout(), expr);
      }
    }
    moved_to.push_back(append(expr, std::move(instr)));
  }
  for_each_stored_value(expr, follow);
  return {std::move(expr)};
}

}  // namespace warploom::cpu
