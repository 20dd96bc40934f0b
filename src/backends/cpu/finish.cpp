#include "backends/cpu/finish.h"

#include "backends/cpu/chains.h"

namespace warploom::cpu {
namespace {

using compile::Access;
using compile::Expr;
using compile::Instr;
using compile::InstrKind;
using ir::ScalarOp;

bool has_plain_rows(const Access& access) {
  return has_float_rows(access) && access.subscripts.empty();
}

bool is_plain_load(const Instr& instr) {
  return instr.kind == InstrKind::load && has_plain_rows(instr.access);
}

bool is_op(const Instr& instr, ScalarOp op) {
  return instr.kind == InstrKind::apply && instr.op == op;
}

/// A value, and the bias that is added to it, if any.
struct Term {
  const Instr* value;
  const Access* bias = nullptr;
};

Term term_of(const Expr& expr, const Instr& instr) {
  if (!is_op(instr, ScalarOp::add)) return {&instr};
  for (const int side : {0, 1}) {
    const Instr& bias = expr.instrs[instr.args[side]];
    if (is_plain_load(bias) && bias.access.rows().is_broadcast()) {
      const Instr& other = expr.instrs[instr.args[1 - side]];
      if (other.kind != InstrKind::apply) return {&other, &bias.access};
    }
  }
  return {&instr};
}

}  // namespace

std::optional<FinishPlan> FinishPlan::of(const Expr& epilogue) {
  if (epilogue.stores.size() != 1 || !has_plain_rows(epilogue.stores[0].access)) return {};
  FinishPlan plan;
  plan.out_ = &epilogue.stores[0].access;
  const Instr* sum = &epilogue.instrs[epilogue.stores[0].value];
  plan.curve_ = curve_of(*sum);
  if (plan.curve_ != Curve::none) {
    sum = &epilogue.instrs[sum->args[0]];
  } else if (const auto found = match_activation(epilogue, epilogue.stores[0].value)) {
    plan.activation_ = found->activation;
    sum = &epilogue.instrs[found->input];
  }
  Term product = term_of(epilogue, *sum);
  if (is_op(*product.value, ScalarOp::add)) {
    product = term_of(epilogue, epilogue.instrs[sum->args[0]]);
    Term residual = term_of(epilogue, epilogue.instrs[sum->args[1]]);
    if (product.value->kind != InstrKind::accumulator) std::swap(product, residual);
    if (!is_plain_load(*residual.value)) return {};
    plan.residual_ = &residual.value->access;
    plan.residual_bias_ = residual.bias;
  }
  if (product.value->kind != InstrKind::accumulator) return {};
  plan.bias_ = product.bias;
  return plan;
}

Finish FinishPlan::at(const Frame& frame, const Tile& tile, std::int64_t* offsets) const {
  const auto first_col = [&](const Access* access) {
    return access != nullptr ? part_at<float>(frame.origin(access->view), 0) + tile.col : nullptr;
  };
  std::int64_t* residual_offsets = offsets + tile.rows;
  list_offsets(out_->rows(), tile.row, tile.rows, offsets);
  if (residual_ != nullptr) list_offsets(residual_->rows(), tile.row, tile.rows, residual_offsets);
  return {.bias = first_col(bias_),
          .residual = first_col(residual_),
          .residual_row_offsets = residual_offsets,
          .residual_bias = first_col(residual_bias_),
          .activation = activation_,
          .out = first_col(out_),
          .out_row_offsets = offsets};
}

void FinishPlan::complete(const Finish& finish, const Tile& tile, const RegionLoops& loops) const {
  if (curve_ == Curve::none) return;
  const ChainRows rows{finish.out, 0, finish.out_row_offsets};
  loops.chain({.rows = tile.rows, .cols = tile.cols, .source = rows, .out = rows, .curve = curve_});
}

}  // namespace warploom::cpu
