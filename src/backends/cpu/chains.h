#pragma once

// Finds the chains in an expression; see simd/chain_loops.h.

#include <optional>
#include <vector>

#include "backends/cpu/simd/chain_loops.h"
#include "compile/kernel.h"

namespace warploom::cpu {

/// Worked out from the accesses, as a load may be wide and yet repeat one element.
struct ValueFacts {
  bool varies = false;      ///< Between the columns of a row.
  bool spans_rows = false;  ///< It differs between rows.
  int users = 0;
};

std::vector<ValueFacts> facts_of(const compile::Expr& expr);

/// Loads that differ only in their offsets, which count from that of the chain's source.
struct TapPlan {
  TapOp op = TapOp::sum;
  std::vector<std::int64_t> offsets;
  compile::StorageId weights = compile::no_storage;
  std::vector<std::int64_t> weight_offsets;
};

struct ChainMatch {
  int source = 0;  ///< An instruction, as are the operands of the links.
  TapPlan taps;
  std::vector<Link> links;
  Curve curve = Curve::none;
};

Curve curve_of(const compile::Instr& instr);

/// The longest chain that ends in the instruction `last`. If there is none, that is its source.
ChainMatch match_chain(const compile::Expr& expr, const std::vector<ValueFacts>& facts, int last);

/// Whether an access is rows of adjacent f32, once its subscripts are known for each row.
bool has_float_rows(const compile::Access& access);

struct ActivationMatch {
  int input = 0;
  Activation activation;
  std::vector<int> inner;  ///< The instructions between the input and the result.
};

std::optional<ActivationMatch> match_activation(const compile::Expr& expr, int result);

}  // namespace warploom::cpu
