#pragma once

#include <cmath>

#include "ir/routine.h"

namespace warploom::ir {

/// For each row, the largest key such that it and those above it weigh at least the row's target;
/// -inf if the target is below 1, or is never reached. Weights and targets count as the nearest
/// whole numbers, so every device finds the same sums. A row must weigh less than `heaviest`.
struct Threshold final : Routine {
  enum Operand {
    keys,     ///< f32 [rows, n]
    weights,  ///< Optional, likewise; else each key weighs 1.
    targets,  ///< f32 [rows]
  };

  static constexpr float heaviest = 0x1p31F;

  /// What is not a number, or is out of range, counts for nothing.
  static std::uint32_t whole(float x) {
    return x >= 0.5F && x < heaviest ? static_cast<std::uint32_t>(std::rint(x)) : 0;
  }

  std::string_view name() const override { return "threshold"; }
  Types infer(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const override;
};

}  // namespace warploom::ir
