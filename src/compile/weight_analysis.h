#pragma once

#include <unordered_map>

#include "ir/node.h"

namespace warploom::compile {

/// Whether a node is too much work to repeat inside each kernel that reads it.
bool is_costly(const ir::Node& node);

/// Which of a graph's values are known before it runs.
class WeightAnalysis {
 public:
  explicit WeightAnalysis(const Graph& graph);

  /// `x` depends on no input or named size, and on a constant or on costly work.
  bool is_weight(const Tensor& x) const { return origins_.at(&x.node()) == Origin::weights; }

  /// `x` depends on no input and no named size. Unlike a weight, it may come from literals and
  /// iotas alone.
  bool is_fixed(const Tensor& x) const { return origins_.at(&x.node()) != Origin::inputs; }

 private:
  enum class Origin { formula, weights, inputs };

  std::unordered_map<const ir::Node*, Origin> origins_;
};

}  // namespace warploom::compile
