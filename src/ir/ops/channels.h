#pragma once

// Ops on images take [batch, channels, spatial...], but are defined with the channels last: there a
// window is a few long runs in memory. Between two such ops, the transposes cancel.

#include <algorithm>

#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom::ir {

inline Tensor channels_last(const Tensor& x) {
  std::vector<int> order = identity_order(x.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return transpose(x, order);
}

inline Tensor channels_first(const Tensor& x) {
  std::vector<int> order = identity_order(x.rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return transpose(x, order);
}

}  // namespace warploom::ir
