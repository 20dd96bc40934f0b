#pragma once

#include <optional>

#include "backends/cpu/simd/chain_loops.h"
#include "backends/cpu/thunk.h"
#include "backends/cpu/tiles.h"

namespace warploom::cpu {

/// An epilogue that is simple enough for the matmul loop to apply to its registers; see Finish.
class FinishPlan {
 public:
  /// Empty for any other epilogue. The expression outlives the plan.
  static std::optional<FinishPlan> of(const compile::Expr& epilogue);

  /// For the results in `tile`. `offsets` has room for two for each row, and outlives the result.
  Finish at(const Frame& frame, const Tile& tile, std::int64_t* offsets) const;

  /// Applies an activation that is too long for the loop, while the results are in the L1 cache.
  void complete(const Finish& finish, const Tile& tile, const RegionLoops& loops) const;

 private:
  const compile::Access* bias_ = nullptr;
  const compile::Access* residual_ = nullptr;
  const compile::Access* residual_bias_ = nullptr;
  const compile::Access* out_ = nullptr;
  Activation activation_;
  Curve curve_ = Curve::none;
};

}  // namespace warploom::cpu
