#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/node.h"

namespace warploom::runtime {

/// A graph as the compiler sees it.
struct GraphKey {
  explicit GraphKey(const Graph& graph);

  /// Equal, in any process, for graphs that compile alike. Their weights may differ.
  std::string digest;

  /// The op of each node, in an order that such graphs share.
  std::vector<std::shared_ptr<const ir::Op>> ops;
};

}  // namespace warploom::runtime
