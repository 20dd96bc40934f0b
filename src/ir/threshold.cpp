#include "ir/threshold.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/rules.h"

namespace warploom::ir {

Types Threshold::infer(Inputs inputs) const {
  const Tensor& x = inputs[keys];
  require(x.rank() == 2 && x.dtype() == DType::f32, "needs f32 [rows, n]");
  require_optional(inputs[weights], "weights", x.spec());
  require_optional(inputs[targets], "targets", {DType::f32, {x.dim(0)}});
  return {inputs[targets].spec()};
}

std::vector<Numbers> Threshold::define(Inputs inputs, const std::vector<Numbers>& values) const {
  const std::int64_t n = inputs[keys].size(1);
  Numbers found(values[targets].size(), -std::numeric_limits<Number>::infinity());
  for (std::int64_t row = 0; row < std::ssize(found); ++row) {
    std::vector<std::int64_t> order(n);
    std::iota(order.begin(), order.end(), row * n);
    std::ranges::sort(order, std::greater(), [&](std::int64_t i) {
      return std::pair(std::isnan(values[keys][i]),
                       std::isnan(values[keys][i]) ? 0 : values[keys][i]);
    });
    std::int64_t missing = whole(static_cast<float>(values[targets][row]));
    for (auto i = order.begin(); missing > 0 && i != order.end(); ++i) {
      missing -= inputs[weights] ? whole(static_cast<float>(values[weights][*i])) : 1;
      if (missing <= 0) found[row] = values[keys][*i];
    }
  }
  return {found};
}

}  // namespace warploom::ir
