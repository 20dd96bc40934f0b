#pragma once

#include <unordered_map>

#include "ir/node.h"

namespace warploom::compile {

/// Which of a graph's values are known before it runs.
class WeightAnalysis {
 public:
  explicit WeightAnalysis(const Graph& graph);

  /// `x` depends on a constant and on no input.
  bool is_weight(const Tensor& x) const { return origins_.at(&x.node()) == Origin::weights; }

  /// `x` depends on no input and no named size. Unlike a weight, it may come from literals and
  /// iotas alone.
  bool is_fixed(const Tensor& x) const { return origins_.at(&x.node()) != Origin::inputs; }

 private:
  enum class Origin { formula, weights, inputs };

  std::unordered_map<const ir::Node*, Origin> origins_;
};

}  // namespace warploom::compile
